"""The first release, from this checkout's history: a baseline, and what an upgrade starts from."""

import io
import subprocess
import tarfile
from pathlib import Path

FIRST_RELEASE = "aef0ca8"


def unpack_first_release(folder: Path) -> Path:
    """Raises CalledProcessError where the history does not have it."""
    command = ["git", "-C", str(Path(__file__).parents[1]), "archive", FIRST_RELEASE]
    with tarfile.open(fileobj=io.BytesIO(subprocess.run(command, capture_output=True, check=True).stdout)) as files:
        files.extractall(folder, filter="data")
    return folder
