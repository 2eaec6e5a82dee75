import os
import platform
import shutil

import pytest

from tests.node.cluster import real_cluster

_PROGRAMS = ("qemu-system-x86_64", "buildah", "mmdebstrap", "mkfs.ext4", "ip")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    if os.geteuid() != 0 or platform.machine() != "x86_64":
        pytest.fail("a real node needs root, on x86-64", pytrace=False)
    if missing := [program for program in _PROGRAMS if not shutil.which(program)]:
        pytest.fail(f"a real node needs these programs: {', '.join(missing)}", pytrace=False)
    folder = tmp_path_factory.mktemp("node")
    print(f"The logs are in {folder}")
    with real_cluster(folder) as cluster:
        yield cluster
