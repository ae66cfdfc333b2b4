"""From the user's table to numbers: columns, labels and bin edges."""
