"""Benchmarks of accuracy on labeled data."""
