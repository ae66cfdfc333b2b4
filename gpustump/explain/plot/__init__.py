"""The model in pictures. matplotlib is imported only once one is drawn."""
