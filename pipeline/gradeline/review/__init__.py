"""Corrections, regrading and rule changes, for the console, the command line and the daemon."""
