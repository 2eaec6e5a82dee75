"""A file per command. Each has a function `command`."""
