"""Scalar tokens around a `transformers` decoder. Only `spec` can be imported without torch."""
