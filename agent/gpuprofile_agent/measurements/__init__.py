"""One file for each measurement, all over one timer."""
