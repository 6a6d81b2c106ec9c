"""Executors, which run the stages of a job on views."""
