"""Where readings come from, a file per source."""
