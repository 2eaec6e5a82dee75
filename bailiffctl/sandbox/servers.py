"""Real servers that speak Prometheus's API. Debian's are unpacked once into the cache; nothing is installed."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import httpx

from bailiffctl.sandbox.binaries import SandboxError, binaries, cache_folder
from bailiffctl.sandbox.processes import Process, own_address, wait_for
from bailiffctl.sandbox.prometheus import Prometheus

# Each is a program and the Debian release that it comes from. The sandbox's own Prometheus is conda-forge's.
SERVERS = [
    "prometheus/sandbox",
    "prometheus/trixie",
    "prometheus/sid",
    "victoria-metrics/bookworm",
    "victoria-metrics/trixie",
    "victoria-metrics/sid",
]
_KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"


def program(server: str) -> Path:
    name, release = server.split("/")
    if release == "sandbox":
        return binaries() / name
    found = cache_folder() / f"debian-{release}" / name
    if not found.exists():
        found.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=found.parent) as folder:
            _unpack(name, release, Path(folder)).replace(found)
    return found


def _unpack(name: str, release: str, folder: Path) -> Path:
    """With package lists of its own, so that the system's are left alone."""
    if not shutil.which("apt-get"):
        raise SandboxError(f"fetching {name} needs apt-get; or put the program into {folder.parent}")
    (folder / "sources.list").write_text(f"deb [signed-by={_KEYRING}] http://deb.debian.org/debian {release} main\n")
    (folder / "lists/partial").mkdir(parents=True)
    places = {
        "Etc::SourceList": folder / "sources.list",
        "Etc::SourceParts": "/dev/null",
        "State::Lists": folder / "lists",
    }
    apt = ["apt-get", "-qq", *(f"-oDir::{key}={value}" for key, value in (places | {"Cache": folder}).items())]
    subprocess.run([*apt, "update"], check=True)
    subprocess.run([*apt, "download", f"{name}/{release}"], cwd=folder, check=True)
    subprocess.run(["dpkg-deb", "--extract", next(folder.glob("*.deb")), folder / "files"], check=True)
    return folder / "files/usr/bin" / name


class VictoriaMetrics(Process):
    def __init__(self, folder: Path, path: Path) -> None:
        folder.mkdir()
        address = f"{own_address()}:8428"
        self.url = f"http://{address}"
        self.http = httpx.Client(base_url=self.url, trust_env=False, timeout=60)
        super().__init__([path, f"-storageDataPath={folder / 'data'}", f"-httpListenAddr={address}"], folder / "vm.log")
        wait_for(lambda: self.answers(self.http, "/health"), "VictoriaMetrics")


Server = Prometheus | VictoriaMetrics


def start(server: str, folder: Path) -> Server:
    path = program(server)
    return Prometheus(folder, program=path) if server.startswith("prometheus") else VictoriaMetrics(folder, path)


def wait_until_stored(server: Server, selector: str, at: float) -> None:
    def stored() -> bool:
        server.http.get("/internal/force_flush")  # VictoriaMetrics buffers what it is sent
        reply = server.http.get("/api/v1/query", params={"query": f"{selector}[5s]", "time": at + 1})
        return bool(reply.json()["data"]["result"])

    wait_for(stored, "the samples")
