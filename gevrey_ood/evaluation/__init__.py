"""Predictor × shift → rows. Only `spec` and `columns` can be imported without pandas."""
