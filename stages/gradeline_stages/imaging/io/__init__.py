"""Decoding of image files and PDFs, with integrity checks."""
