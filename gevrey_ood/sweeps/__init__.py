"""A grid → distinct jobs → a launcher → the report."""
