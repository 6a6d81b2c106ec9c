"""Configs and their presets."""
