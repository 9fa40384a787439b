"""From rows to states: confusion counts, and each cell's scores as a histogram or, if they are few, as they are."""
