"""What follows from the tables of any task: comparisons, gates, summaries, plots, the report and the store."""
