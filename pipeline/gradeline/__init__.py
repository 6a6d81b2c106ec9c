"""Gradeline grades wood with `Inspector`, and reads forms with `FormReader`."""

import lazy_loader

# The names in __init__.pyi are imported on first use, so that `--help` needs no numba or OpenCV.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
