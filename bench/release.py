"""The releases, from this checkout's history: baselines, and what an upgrade starts from."""

import io
import subprocess
from pathlib import Path
from zipfile import ZipFile

FIRST_RELEASE, LAST_RELEASE = RELEASES = ("aef0ca8", "f7a84dc")


def unpack_release(commit: str, folder: Path) -> Path:
    """Raises CalledProcessError where the history does not have it. Symbolic links come out as plain files."""
    # A zip, as tarfile's extraction filters are missing before Python 3.11.4 and warned about if unused from 3.12.
    command = ["git", "-C", str(Path(__file__).parents[1]), "archive", "--format=zip", commit]
    with ZipFile(io.BytesIO(subprocess.run(command, capture_output=True, check=True).stdout)) as files:
        files.extractall(folder)
    return folder


def unpack_first_release(folder: Path) -> Path:
    return unpack_release(FIRST_RELEASE, folder)
