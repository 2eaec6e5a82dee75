"""The only destructive calls, the only restores, and the reads that show what came of them."""
