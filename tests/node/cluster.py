"""A cluster of one real node: the sandbox's control plane, Prometheus, and a kubelet in a QEMU guest."""

import json
import shutil
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx

from bailiff.kube.objects import dig
from bailiffctl.sandbox import manifests
from bailiffctl.sandbox.controlplane import ControlPlane
from bailiffctl.sandbox.gpus import SimulatedNode
from bailiffctl.sandbox.processes import Process, wait_for
from tests.node import disks
from tests.node.exporter import HOLDERS_PORT, exporter
from tests.node.network import API_SERVICE, GUEST, HOST, PODS, SERVICES, TAP, private_network

NODE, GPUS = "guest", 2
PROMETHEUS = f"http://{HOST}:9090"
PATIENCE = 1200  # seconds, for any one wait: the guest's CPU is emulated


@contextmanager
def real_cluster(folder):
    """Use it from the main thread. The logs stay in `folder`; the guest's is `console.log`."""
    system = disks.system()  # while there is still a network
    gpus = SimulatedNode(NODE, cards=GPUS)
    with private_network(), ExitStack() as stack:
        plane = ControlPlane(folder, (HOST, API_SERVICE), _flags(folder))
        stack.callback(plane.stop)
        plane.start()
        disk = _second_disk(plane, gpus)
        stack.callback(disk.unlink)
        guest = Process(_qemu(system, disk), folder / "console.log")
        stack.callback(guest.kill)
        cluster = Cluster(plane, guest)
        stack.callback(cluster.http.close)
        cluster.wait_for(cluster.has_gpus, "the device plugin's GPUs")
        _start_prometheus(plane, stack.enter_context(exporter(gpus)))
        stack.callback(plane.processes["prometheus"].kill)  # before what it scrapes
        cluster.wait_for(lambda: plane.processes["prometheus"].answers(cluster.http, "/-/ready"), "Prometheus")
        yield cluster


class Cluster:
    def __init__(self, plane, guest):
        self.plane, self.api, self._guest = plane, plane.api, guest
        self.http = httpx.Client(base_url=PROMETHEUS, trust_env=False, timeout=60)

    def wait_for(self, condition, what):
        def unhurried():
            time.sleep(1)  # asking more often takes the CPU that the guest needs
            self._guest.check_running()
            return condition()

        return wait_for(unhurried, what, PATIENCE)

    def has_gpus(self):
        return dig(self.api.get(manifests.plain("Node", NODE)), "status", "allocatable", "nvidia.com/gpu") == str(GPUS)

    def tool(self, *command):
        """The output of kubectl or helm."""
        result = self.plane.tool(*command)
        assert result.returncode == 0, result.stderr
        return result.stdout.strip()

    def by_pod(self, expression):
        """Prometheus's answer, by the label `pod`."""
        answer = self.http.get("/api/v1/query", params={"query": expression}).raise_for_status().json()
        return {series["metric"]["pod"]: float(series["value"][1]) for series in answer["data"]["result"]}


def _flags(folder):
    """What a real node needs of the control plane, and simulated ones do not."""
    return {
        "kube-apiserver": (
            "--bind-address=0.0.0.0",
            f"--advertise-address={HOST}",
            "--endpoint-reconciler-type=lease",
            f"--service-cluster-ip-range={SERVICES}",
            "--disable-admission-plugins=",
            "--kubelet-preferred-address-types=InternalIP",
        ),
        "kube-controller-manager": (
            "--controllers=*",
            f"--root-ca-file={folder / 'ca.crt'}",
            f"--node-monitor-grace-period={PATIENCE}s",
        ),
    }


def _second_disk(plane, gpus):
    files, disk = plane.folder / "guest", plane.folder / "guest.ext4"
    shutil.copytree(Path(__file__).with_name("guest"), files)
    for program in ("kubelet", "kube-proxy"):
        shutil.copy(plane.bin / program, files)
    (files / "devices.json").write_text(json.dumps({"devices": [gpu.card for gpu in gpus.gpus], "port": HOLDERS_PORT}))
    admin = plane.tool("kubectl", "config", "view", "--flatten").stdout
    (files / "kubeconfig").write_text(admin.replace("127.0.0.1", HOST).replace(str(plane.folder), "/mnt"))
    shutil.copy(plane.folder / "admin.token", files)
    disks.make_disk(files, disk, "512M")
    shutil.rmtree(files)
    return disk


def _qemu(system, disk):
    kernel = "console=ttyS0 quiet panic=-1 root=/dev/vda rw init=/init net.ifnames=0 apparmor=0 mitigations=off"
    kernel += " tsc=reliable"  # any other clock is an emulated device, which is slow to read
    return [
        "qemu-system-x86_64",
        # Emulated, so that it needs no KVM. A plain CPU has no AVX, which is slow to emulate.
        *("-accel", "tcg,thread=multi", "-cpu", "Nehalem", "-smp", "2", "-m", "4G"),
        *("-nodefaults", "-no-reboot", "-display", "none", "-serial", "stdio"),
        *("-kernel", system / "vmlinuz", "-initrd", system / "initrd.img"),
        *("-append", f"{kernel} HOST={HOST} GUEST={GUEST} PODS={PODS} NODE={NODE}"),
        *("-drive", f"file={system / 'root.ext4'},format=raw,if=virtio,snapshot=on"),
        *("-drive", f"file={disk},format=raw,if=virtio,readonly=on"),
        *("-nic", f"tap,ifname={TAP},script=no,downscript=no,model=virtio-net-pci"),
        *("-device", "virtio-rng-pci"),
    ]


def _start_prometheus(plane, exporter_address):
    kubelet = {
        "job_name": "kubelet",
        "static_configs": [{"targets": [f"{GUEST}:10250"]}],
        "scheme": "https",
        "tls_config": {"insecure_skip_verify": True},  # it signs its own certificate
        "metrics_path": "/metrics/cadvisor",
    }
    gpus = {"job_name": "dcgm-exporter", "static_configs": [{"targets": [exporter_address]}]}
    config = plane.folder / "prometheus.yaml"
    config.write_text(json.dumps({"global": {"scrape_interval": "10s"}, "scrape_configs": [kubelet, gpus]}))
    plane.run(
        "prometheus",
        f"--config.file={config}",
        f"--storage.tsdb.path={plane.folder / 'prometheus-data'}",
        f"--web.listen-address={PROMETHEUS.removeprefix('http://')}",
    )
