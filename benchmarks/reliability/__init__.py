"""Long runs of the daemon under injected faults."""
