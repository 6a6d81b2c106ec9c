"""Model containers, their stored formats and their ONNX sessions."""
