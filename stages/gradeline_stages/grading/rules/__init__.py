"""Parsing and validation of rule files."""
