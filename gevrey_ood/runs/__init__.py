"""Stored runs: their files, format version and lock."""
