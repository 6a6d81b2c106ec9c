"""The executor for worker processes on this host."""
