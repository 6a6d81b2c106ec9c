"""Readers of the labeled samples to compare classifiers on."""
