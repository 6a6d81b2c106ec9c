"""Authentication, TLS and the checks that every request passes."""
