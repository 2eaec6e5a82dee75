"""What the webhook and the reaper share."""
