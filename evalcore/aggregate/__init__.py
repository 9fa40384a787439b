"""Mergeable state, slices, periods, windows, the cache, the shuffle and the runner. Nothing here knows a task."""
