"""Takes GPUs back from idle holders."""
