"""Training of a detector: its data, its classifier stages and its calibration."""
