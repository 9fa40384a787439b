"""Classifiers: rows become tallies, tallies merge, and SQL turns them into metrics."""
