"""AdaBoost: the textbook loop, and what runs beside it."""
