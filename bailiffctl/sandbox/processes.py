"""The sandbox's child processes, and waiting on conditions."""

import ctypes
import os
import random
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

import httpx

from bailiffctl.sandbox.binaries import SandboxError

T = TypeVar("T")

_PR_SET_PDEATHSIG = 1
_LIBC = ctypes.CDLL(None)


def wait_for(condition: Callable[[], T | None], what: str, seconds: float = 120) -> T:
    deadline, pause = time.monotonic() + seconds, 0.05
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise SandboxError(f"gave up after {seconds:g}s waiting for {what}")
        time.sleep(pause)
        pause = min(1.5 * pause, 0.4)  # most conditions ask the API server, which shares our cores
    return result


def own_address() -> str:
    """A loopback address that nothing else uses, so that its ports are all free."""
    pick = random.SystemRandom().randint
    return f"127.{pick(100, 250)}.{pick(0, 255)}.{pick(2, 254)}"


def free_port() -> int:
    """Below the range that outgoing connections take theirs from."""
    while True:
        with socket.socket() as probe:
            port = random.SystemRandom().randint(10000, 32000)
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
            return port


def clean_environment() -> dict[str, str]:
    """Nothing in the sandbox may find the user's own cluster, or go through a proxy."""
    kept = ("PATH", "LANG", "LC_ALL", "TMPDIR", "PYTHONPATH", "GOGC", "GOMAXPROCS")
    return {key: os.environ[key] for key in kept if key in os.environ} | {"KUBECONFIG": os.devnull}


class Process:
    """Start it from the main thread: it is killed when the thread that started it ends, however that happens."""

    def __init__(self, command: Sequence[str | Path], log: Path, env: Mapping[str, str] | None = None) -> None:
        self.log, self._command, self._env = log, command, clean_environment() | dict(env or {})
        self.start()

    def start(self) -> None:
        with self.log.open("ab") as output:
            self.popen = subprocess.Popen(
                self._command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=self._env,
                start_new_session=True,  # Ctrl-C goes to us alone, and we stop the children in order
                preexec_fn=lambda: _LIBC.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL),
            )

    def check_running(self) -> None:
        if self.popen.poll() is not None:
            tail = "\n".join(self.log.read_text(errors="replace").splitlines()[-15:])
            raise SandboxError(f"{self.log.stem} exited with {self.popen.returncode}:\n{tail}")

    def answers(self, http: httpx.Client, path: str) -> bool:
        self.check_running()
        try:
            return http.get(path).is_success
        except httpx.TransportError:
            return False

    def stop(self, patience: float = 15) -> None:
        self.popen.terminate()
        try:
            self.popen.wait(patience)
        except subprocess.TimeoutExpired:
            self.kill()

    def kill(self) -> None:
        self.popen.kill()
        self.popen.wait()
