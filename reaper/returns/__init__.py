"""Bringing a reclaimed workload back without kubectl: because somebody asked, or because its GPUs are free."""
