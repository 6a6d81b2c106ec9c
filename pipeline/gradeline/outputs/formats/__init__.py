"""Results as JSON lines, CSV, terminal tables and summary counts."""
