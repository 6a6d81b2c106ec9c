"""Location and rectification of a piece in a frame."""
