"""What the guest boots from. It is built again when the product's sources change."""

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
# Before the guest boots, since its emulated CPU would take many minutes. This containerd runs no container.
_IMPORT = """
mount -t proc none /proc
echo 'disabled_plugins = ["cri"]' > /tmp/containerd.toml
containerd --config /tmp/containerd.toml --log-level error &
until ctr version > /dev/null 2>&1; do kill -0 $! && sleep 1 || exit 1; done
for archive in /tmp/*.tar; do ctr --namespace k8s.io images import "$archive"; done
kill $! && wait
rm /tmp/*.tar /tmp/containerd.toml
"""


def make_disk(of, disk, size):
    subprocess.run(["mkfs.ext4", "-q", "-O", "^has_journal", "-d", of, disk, size], check=True)


def system():
    """A folder with `vmlinuz`, `initrd.img` and `root.ext4`, where containerd already has both images."""

    def build(folder):
        with tempfile.TemporaryDirectory() as name:
            root = Path(name)
            subprocess.run(["tar", "--extract", "--file", debian("node-debian", *_PACKAGES), "-C", root], check=True)
            root.chmod(0o755)
            (root / "init").write_text(_INIT)
            (root / "init").chmod(0o755)
            for file in ("vmlinuz", "initrd.img"):
                shutil.copy(root / file, folder)
            _export_images(root / "tmp", root / "bin/busybox")
            apart = ("unshare", "--mount", "--net", "--pid", "--kill-child")
            subprocess.run([*apart, "chroot", root, "sh", "-ec", _IMPORT], check=True, timeout=1200)
            make_disk(root, folder / "root.ext4", "8G")

    return cached("node-system", repr((_PACKAGES, _INIT, _IMPORT)).encode() + _build_context(), build)


def _export_images(folder, busybox):
    """The product's, and one for the pause container and the tenants' pods."""
    with Buildah() as buildah:
        buildah("push", buildah.build_product(), f"docker-archive:{folder / 'product.tar'}:{PRODUCT}")
        container = buildah("from", "scratch")
        buildah("copy", container, busybox, "/bin/busybox")
        buildah("run", container, "/bin/busybox", "--install", "-s", "/bin")
        buildah("config", "--entrypoint", '["/bin/sleep", "inf"]', "--env", "PATH=/bin", container)
        buildah("commit", container, f"docker-archive:{folder / 'busybox.tar'}:{BUSYBOX}")


def _build_context():
    """The names and contents of all that goes into the image."""
    kept = [line[1:] for line in (ROOT / ".dockerignore").read_text().splitlines() if line.startswith("!")]
    paths = sorted(path for name in ("Dockerfile", *kept) for path in (ROOT / name, *(ROOT / name).rglob("*")))
    files = [path for path in paths if path.is_file() and "__pycache__" not in path.parts]
    return b"\0".join(bytes(path.relative_to(ROOT)) + b"\0" + path.read_bytes() for path in files)
