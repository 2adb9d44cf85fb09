"""Teacher-forced training on Lightning. Only `spec` can be imported without torch."""
