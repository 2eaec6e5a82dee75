"""Finding the person behind a workload, and telling them."""
