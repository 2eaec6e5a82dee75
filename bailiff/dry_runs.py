"""How someone who cannot read the policy asks the webhook what it would allow."""

# On a pod in a dry run: the kinds of all its owners, comma-separated, which the webhook cannot see for itself.
# It counts in no request that is stored.
ASSUME_KINDS = "gpu-bailiff/assume-kinds"
