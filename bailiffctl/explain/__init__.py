"""What `explain` finds out, with rights to one namespace only."""
