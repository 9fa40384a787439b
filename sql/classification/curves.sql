-- A row is a point of a series' ROC and precision-recall curves.
from curve_points('kept_bins')
