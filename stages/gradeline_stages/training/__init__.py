"""Fitting a model to a labelled data set."""
