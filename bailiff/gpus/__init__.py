"""GPU requests and nodes of every stack, counted in cards and MiB."""
