"""What the webhook and the reaper share."""

from bailiff import released

released.install()
