"""The operator's console, and its HTTP API."""
