"""Stages that render overlays and thumbnails."""
