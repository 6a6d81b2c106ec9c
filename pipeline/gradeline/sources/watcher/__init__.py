"""The source that watches a directory for new image files."""
