"""The OPC UA output."""
