"""Readers of labelled data sets and tables, and their splits."""
