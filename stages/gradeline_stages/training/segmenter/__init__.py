"""Training and export of the segmenter and its teachers, in PyTorch."""
