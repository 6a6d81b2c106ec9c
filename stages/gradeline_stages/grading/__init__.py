"""The rule language, and the one path from a result to its grade."""
