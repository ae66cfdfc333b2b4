"""A model outside Python: its file, SQL and ONNX."""
