"""A workload's way from active to idle, warned, reclaimed and back. Pure functions of values and `now`."""
