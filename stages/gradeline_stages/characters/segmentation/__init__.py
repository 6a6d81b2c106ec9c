"""Segmentation of a field's ink into character candidates."""
