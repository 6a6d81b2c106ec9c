"""The template format: pages and fields."""
