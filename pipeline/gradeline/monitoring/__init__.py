"""The daemon's alarms, counters, logs, drift detectors and HTTP endpoints."""
