"""Replays a draft policy over Prometheus history, with the reaper's own evidence and plan."""
