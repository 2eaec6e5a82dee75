"""Issues, rotates and serves the webhook's certificates."""
