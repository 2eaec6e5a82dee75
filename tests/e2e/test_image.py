"""Builds the image and runs both services from it, with no engine. It needs root, buildah and mmdebstrap."""

import os
from pathlib import Path

import pytest

from bailiff import names
from tests.support.image import ENV, Buildah
from tests.support.world import World

pytestmark = pytest.mark.image


@pytest.fixture
def buildah():
    with Buildah() as buildah:
        yield buildah


def written_outside_tmp(root):
    paths = (Path(folder, name) for folder, _, files in os.walk(root) for name in files)
    return [path for path in paths if path.lstat().st_uid == 65532 and path.relative_to(root).parts[0] != "tmp"]


def test_both_services_run_from_the_image_with_the_in_cluster_account(buildah, bare, tmp_path):
    container = buildah("from", buildah.build_product())
    assert buildah("run", container, "id", "-u") == "65532"
    assert buildah("inspect", "--format", "{{.OCIv1.Config.Entrypoint}}", container) == "[gpu-bailiff]"

    bare.install()
    host, port = bare.plane.server.removeprefix("https://").split(":")

    def command(account):
        folder = tmp_path / account / "kubernetes.io/serviceaccount"
        folder.mkdir(parents=True)
        for name, text in (
            ("token", bare.plane.token_for(names.NAMESPACE, account)),
            ("namespace", names.NAMESPACE),
            ("ca.crt", bare.plane.ca_file.read_text()),
        ):
            (folder / name).write_text(text)
        options = ["--env", f"KUBERNETES_SERVICE_HOST={host}", "--env", f"KUBERNETES_SERVICE_PORT={port}"]
        options += ["--volume", f"{tmp_path / account}:/run/secrets:ro"]
        return [*buildah.command, "run", *options, container, "gpu-bailiff"]

    root = buildah("mount", container)
    try:
        bare.start("webhook", "--drain", "0s", command=command(names.WEBHOOK), env=ENV).wait_until_ready()
        bare.start("reaper", command=command(names.REAPER), env=ENV).wait_until_ready()
        bare.wait_until_admitting()
        with World(bare) as world:
            world.node()
            assert world.pod("idle")["metadata"]["annotations"][names.IDLE_TIMEOUT] == "3s"
            world.gone("idle")
        assert written_outside_tmp(root) == []
    finally:
        for service in bare.services:
            service.stop()
