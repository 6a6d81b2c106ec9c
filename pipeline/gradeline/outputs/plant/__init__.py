"""Modbus TCP, OPC UA and MQTT outputs, each in its own process so that none blocks another."""
