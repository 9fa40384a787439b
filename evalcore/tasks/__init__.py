"""What is particular to each kind of model: how its rows are aggregated, and which tables follow."""
