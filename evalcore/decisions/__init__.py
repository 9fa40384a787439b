"""From metrics to decisions, for any task: comparisons, gates and weak spots."""
