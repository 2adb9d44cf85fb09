"""Files ↔ arrays of chains."""
