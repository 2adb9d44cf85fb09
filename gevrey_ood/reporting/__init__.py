"""Rows → figures, tables, claims, the report page and W&B. Only `spec` is free of pandas."""
