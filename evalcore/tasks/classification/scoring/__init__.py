"""From states to the metrics and curves of each series. A series is one class's scores within a view."""
