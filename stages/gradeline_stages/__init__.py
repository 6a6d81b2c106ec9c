"""What Gradeline computes: stages, kernels, models and their training."""
