"""From the first release, running, to this one."""

import subprocess
import sys

import pytest

from bailiff import names
from bailiffctl.sandbox.processes import wait_for
from bench.release import unpack_first_release
from tests.support.world import World

REPLICAS = ("spec", "replicas")


@pytest.fixture
def released(tmp_path):
    try:
        return unpack_first_release(tmp_path)
    except subprocess.CalledProcessError:
        pytest.skip("this checkout does not have the first release in its history")


def test_every_clock_warning_and_restore_record_survives(bare, released):
    manifests = (released / "k8s/install.yaml").read_text().replace("port: 443", f"port: {bare.service_port}")
    assert bare.plane.tool("kubectl", "apply", "-f", "-", stdin=manifests).returncode == 0
    old = {"command": (sys.executable, "-P", "-m", "bailiffctl"), "env": {"PYTHONPATH": str(released)}}
    webhook = bare.start("webhook", **old)
    bare.wait_until_admitting()
    with World(bare) as world:
        world.policy(idle={"warnBefore": "1h"}, telemetry={"maxGap": "1m"})
        world.node(cards=6)
        gone = world.workload("Deployment", "gone", {"replicas": 2})
        warned = world.workload("Deployment", "warned", metadata={"annotations": {names.IDLE_TIMEOUT: "36s"}})
        world.pod("idle", annotations={names.IDLE_TIMEOUT: "1m"})
        reaper = world.reaper(**old)
        world.gone("gone")
        notice, clock = world.verdict("warned", "Warned")[0], world.verdict("idle", "Idle")[0]
        (reclaim,) = world.stored()["reclaims"]
        assert "metrics.k8s.io" not in str(world.stored("summary.json"))  # it really is the old one

        reaper.stop()
        webhook.stop(1)
        bare.install()
        bare.start("webhook")
        successor = world.reaper()
        world.sweeps(3)
        bare.wait_until_admitting()  # with the certificate that the old one stored
        downtime = successor.metric("gpu_bailiff_last_sweep_timestamp_seconds") - (notice.deadline - 18)
        assert clock.since <= world.verdicts("idle")[0][0].since <= clock.since + downtime + 5

        world.until(warned, REPLICAS, 0)
        assert len(world.events("warned", "GPUIdle")) == 1 and not world.events("warned", "GPUIdleWithdrawn")
        first, second = world.stored()["reclaims"][:2]
        assert (first["at"], first["uid"], second["at"] >= notice.deadline) == (reclaim["at"], reclaim["uid"], True)
        assert world.cli("restore", "-n", world.namespace, "deployment/gone").returncode == 0
        wait_for(lambda: world.field(gone, *REPLICAS) == 2, "the restore")
