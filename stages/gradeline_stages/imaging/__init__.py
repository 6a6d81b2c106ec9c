"""Decoding, belt removal and geometry."""
