"""The webhook's verdict on files, with no cluster."""
