"""Character recognition: from the ink image of a field to text hypotheses."""
