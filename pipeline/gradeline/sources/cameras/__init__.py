"""Line-scan cameras, their simulators, and the assembly of their lines into pieces."""
