"""Growing and descending the greedy tree."""
