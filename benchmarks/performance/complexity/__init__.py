"""How the CPU time of each feature grows with its input."""
