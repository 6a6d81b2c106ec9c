"""Fitted classifiers as arrays, for inference without scikit-learn."""
