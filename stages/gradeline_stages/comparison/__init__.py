"""Choosing a classifier by evidence."""
