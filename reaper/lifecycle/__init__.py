"""A workload's way from active to idle, warned and reclaimed: its state, the one transition, and who keeps them."""
