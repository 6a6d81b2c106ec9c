"""Synthetic wood, forms and handwriting, with ground truth."""
