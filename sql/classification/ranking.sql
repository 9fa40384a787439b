-- A row is a series, with its ranking metrics.
from ranking_metrics('ranked')
