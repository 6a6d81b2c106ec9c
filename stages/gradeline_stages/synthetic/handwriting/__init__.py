"""Synthetic handwritten characters."""
