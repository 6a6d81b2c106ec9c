"""Wait for a condition that another process or thread makes true."""

import time


def wait_until(condition, timeout_s=60):
    """Poll `condition`, and return its first true value. Fail after `timeout_s` seconds."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return value
