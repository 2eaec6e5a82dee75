"""One view of a workload, and what a person may ask. It runs with the caller's own rights."""
