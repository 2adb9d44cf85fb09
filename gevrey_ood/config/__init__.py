"""Hydra's config → checked objects and the run's identity. None of it imports torch."""
