"""From a spec and its source to checked rows: which column plays which role, and what the labels and scores mean."""
