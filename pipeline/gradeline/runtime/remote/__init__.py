"""The executor for workers on other hosts, and those workers."""
