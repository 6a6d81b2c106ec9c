"""The Modbus TCP output, and a simulator of the PLC that polls it."""
