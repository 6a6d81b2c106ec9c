"""Metrics of results against ground truth."""
