"""A network namespace with one tap device and no route out. Only here may addresses lie outside 127.0.0.0/8."""

import ctypes
import os
import subprocess
from contextlib import contextmanager

TAP = "tap0"
HOST, GUEST = "10.99.0.1", "10.99.0.2"
SERVICES, API_SERVICE = "10.96.0.0/16", "10.96.0.1"
PODS = "10.244.0.0/24"

_CLONE_NEWNET = 0x40000000
_LIBC = ctypes.CDLL(None, use_errno=True)


@contextmanager
def private_network():
    """Moves this thread into it, and so every thread and process that it starts."""
    with open("/proc/thread-self/ns/net") as outside:
        _check(_LIBC.unshare(_CLONE_NEWNET))
        try:
            for command in (
                "link set lo up",
                f"tuntap add {TAP} mode tap",
                f"address add {HOST}/24 dev {TAP}",
                f"link set {TAP} up",
                f"route add {SERVICES} via {GUEST}",
                f"route add {PODS} via {GUEST}",
            ):
                subprocess.run(["ip", *command.split()], check=True)
            yield
        finally:
            _check(_LIBC.setns(outside.fileno(), _CLONE_NEWNET))


def _check(result):
    if result:
        raise OSError(f"changing the network namespace failed: {os.strerror(ctypes.get_errno())}")
