"""Synthetic images of boards and sheets."""
