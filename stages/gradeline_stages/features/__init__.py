"""Gabor jets and multilayer SOM histograms."""
