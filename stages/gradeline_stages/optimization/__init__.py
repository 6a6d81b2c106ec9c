"""Cutting, ripping, clipping and patching plans, from results and without pixels."""
