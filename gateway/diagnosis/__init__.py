"""The commands `doctor` and `explain`."""
