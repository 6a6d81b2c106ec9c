"""Sinks for results: files, standard output, the store, recordings and plant protocols."""
