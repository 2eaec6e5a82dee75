"""Owner chains, and how each kind of workload is released and restored."""
