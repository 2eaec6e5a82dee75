"""Reads who holds which GPUs, what those GPUs show, and what other life their holders have."""
