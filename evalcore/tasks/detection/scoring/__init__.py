"""Matching detections with true boxes, and ranking them by score."""
