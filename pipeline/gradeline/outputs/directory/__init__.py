"""The `--out` directory: its results, input index, tables and report."""
