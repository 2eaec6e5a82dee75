"""Which files of a repository are manifests."""

import os
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

_SUFFIXES = (".yaml", ".yml", ".json")
# {{ or {% where a key or a value would begin. Inside other text it is valid YAML, and common in manifests.
_TEMPLATE_SYNTAX = re.compile(rb"^[ \t]*(- +)?([\w./-]+: +)?\{[{%]", re.MULTILINE)


def files_in(path: Path, exclude: Sequence[str] = ()) -> list[Path]:
    """A glob in `exclude` matches a name at any depth, or a path, either as printed or relative to the folder."""
    if not path.is_dir():
        return [] if _excluded(path, Path(), exclude) else [path]

    def wanted(entry: Path) -> bool:
        return not entry.name.startswith(".") and not _excluded(entry, path, exclude)

    found: list[Path] = []
    for folder, folders, files in os.walk(path):
        folders[:] = [name for name in folders if wanted(Path(folder, name))]
        found += [Path(folder, name) for name in files if name.lower().endswith(_SUFFIXES)]
    return sorted(file for file in found if wanted(file) and file.is_file())


def _excluded(entry: Path, top: Path, globs: Sequence[str]) -> bool:
    below = entry.relative_to(top) if entry.is_relative_to(top) else entry
    spellings = (entry.name, *map(str, (entry, below, *below.parents[:-1])))
    return any(fnmatchcase(text, str(Path(glob))) for glob in globs for text in spellings)


def is_chart_template(file: Path, content: bytes) -> bool:
    """Whether this is a Helm template. Even if it is valid YAML, its values are not the real ones."""
    return b"{{" in content and any(
        folder.name == "templates" and (folder.parent / "Chart.yaml").is_file() for folder in file.absolute().parents
    )


def has_template_syntax(content: bytes) -> bool:
    return _TEMPLATE_SYNTAX.search(content) is not None


def may_hold_objects(content: bytes) -> bool:
    return b"kind" in content.replace(b"\0", b"")  # UTF-16 puts a zero between the letters
