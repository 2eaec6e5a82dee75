"""What each part of the demo uses. Each step waits for the cluster to confirm it, and fails if it does not."""

import time

from bailiffctl.output import heading, say
from bailiffctl.sandbox.binaries import SandboxError

NAMESPACE = "vision"
INDENT = "   "


def step(title: str) -> None:
    say()
    heading(title)
    time.sleep(1)  # for the reader


def expect(happened: object, otherwise: str) -> None:
    if not happened:
        raise SandboxError(otherwise)
