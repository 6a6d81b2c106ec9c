"""Template generation from scans of a form."""
