"""Waste short of idle. Nothing that decides a reclaim reads these. A new one is a file, and a row in `finder`."""
