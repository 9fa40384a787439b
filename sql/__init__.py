"""The formulas, as SQL files that `evalcore.engine` runs."""
