"""A model as lines: printing, shortening, editing, points, reasons and monitoring."""
