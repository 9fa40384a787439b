"""Metrics within groups, such as the items that one request ranked."""
