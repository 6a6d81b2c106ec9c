"""Extraction of handwriting, marks and bar codes from a registered page."""
