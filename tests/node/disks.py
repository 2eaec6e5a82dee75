"""What the guest boots from and the images that it runs, built once and then cached."""

import shutil
import subprocess
import tempfile
from pathlib import Path

from tests.support import ROOT
from tests.support.image import Buildah, cached, debian

PRODUCT, BUSYBOX = "localhost/gpu-bailiff:node", "localhost/busybox:node"
_PACKAGES = (
    "linux-image-cloud-amd64",
    "containerd",
    "runc",
    "containernetworking-plugins",
    "iptables",
    "iproute2",
    "conntrack",
    "kmod",
    "busybox-static",
    "python3-grpcio",
)
# All that changes from run to run is on a second disk, so that the first can be cached.
_INIT = "#!/bin/sh\nmount -o ro /dev/vdb /mnt && exec sh /mnt/init.sh\n"


def make_disk(of, disk, size):
    subprocess.run(["mkfs.ext4", "-q", "-O", "^has_journal", "-d", of, disk, size], check=True)


def system():
    """A folder with `root.ext4`, `vmlinuz`, `initrd.img` and a static `busybox`."""

    def build(folder):
        with tempfile.TemporaryDirectory() as name:
            root = Path(name)
            subprocess.run(["tar", "--extract", "--file", debian("node-debian", *_PACKAGES), "-C", root], check=True)
            root.chmod(0o755)
            (root / "init").write_text(_INIT)
            (root / "init").chmod(0o755)
            for file in ("vmlinuz", "initrd.img", "bin/busybox"):
                shutil.copy(root / file, folder)
            make_disk(root, folder / "root.ext4", "8G")

    return cached("node-system", repr((_PACKAGES, _INIT)).encode(), build)


def product_image():
    def build(folder):
        with Buildah() as buildah:
            _export(buildah, buildah.build_product(), folder / "product.tar", PRODUCT)

    return cached("node-product", _build_context(), build) / "product.tar"


def busybox_image():
    """For the pause container, and for the tenants' pods."""
    program = system() / "busybox"

    def build(folder):
        with Buildah() as buildah:
            container = buildah("from", "scratch")
            buildah("copy", container, program, "/bin/busybox")
            buildah("run", container, "/bin/busybox", "--install", "-s", "/bin")
            buildah("config", "--entrypoint", '["/bin/sleep", "inf"]', "--env", "PATH=/bin", container)
            buildah("commit", container, "busybox")
            _export(buildah, "localhost/busybox", folder / "busybox.tar", BUSYBOX)

    return cached("node-busybox", program.read_bytes(), build) / "busybox.tar"


def _export(buildah, image, archive, name):
    """In Docker's format, whose layers are not compressed: an emulated CPU takes minutes to unpack them."""
    buildah("push", image, f"docker-archive:{archive}:{name}")


def _build_context():
    """The names and contents of all that goes into the image."""
    kept = [line[1:] for line in (ROOT / ".dockerignore").read_text().splitlines() if line.startswith("!")]
    paths = sorted(path for name in ("Dockerfile", *kept) for path in (ROOT / name, *(ROOT / name).rglob("*")))
    files = [path for path in paths if path.is_file() and "__pycache__" not in path.parts]
    return b"\0".join(bytes(path.relative_to(ROOT)) + b"\0" + path.read_bytes() for path in files)
