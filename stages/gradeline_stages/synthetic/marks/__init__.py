"""A simulator of boxes and bubbles: how they are printed, marked and scanned."""
