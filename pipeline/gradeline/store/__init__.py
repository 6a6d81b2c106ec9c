"""The result store, in SQLite."""
