"""Predictor × shift → rows. Only `spec` can be imported without pandas."""
