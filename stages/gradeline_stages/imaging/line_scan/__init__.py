"""Line-scan pixel formats, calibration and stitching."""
