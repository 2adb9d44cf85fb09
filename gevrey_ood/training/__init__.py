"""Teacher-forced training on Lightning. `spec` and `ranks` can be imported without torch."""
