"""Field rules and sum checks."""
