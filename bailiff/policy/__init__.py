"""The admin's policy: its shape, how it is read, and how it is followed."""
