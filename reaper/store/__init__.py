"""The one writer of versioned ConfigMaps, and what the reaper keeps in its state."""
