"""The loops over rows and bins, once for each kind of hardware."""
