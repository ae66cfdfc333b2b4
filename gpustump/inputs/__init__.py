"""From the user's containers, labels and weights to columns of numbers."""
