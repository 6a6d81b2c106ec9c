"""Training of the character committee."""
