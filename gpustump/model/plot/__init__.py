"""The model in pictures. Only these modules need matplotlib."""
