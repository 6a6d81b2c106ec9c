"""Synthetic filled-in and scanned forms."""
