"""Training of the mark model, on simulated sheets only."""
