"""Programs keep working. Old names change classes for the whole process, so each check has a process of its own."""

import ast
import json
import os
import subprocess
import sys

import pytest

from bailiff.released.table import MODULES, NAMES
from bench.release import RELEASES, unpack_release
from tests.support import ROOT, public_names


def python(*arguments, tree=ROOT, stdin=""):
    command, env = [sys.executable, "-P", *map(str, arguments)], os.environ | {"PYTHONPATH": str(tree)}
    result = subprocess.run(command, input=stdin, capture_output=True, text=True, env=env)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize("release", RELEASES)
def test_every_public_name_method_and_parameter_is_still_there(release, tmp_path):
    try:
        tree = unpack_release(release, tmp_path)
    except subprocess.CalledProcessError:
        pytest.skip("this checkout does not have that release in its history")
    released = python(public_names.__file__, "describe", tree, tree=tree)
    assert "reaper.gate:Gate:attempt" in released
    assert "\n".join(json.loads(python(public_names.__file__, "losses", "", stdin=released))) == ""


def test_the_check_sees_a_loss():
    released = {"bailiff.times:gone": None, "bailiff.times:parse_instant": [["other", "POSITIONAL_OR_KEYWORD", True]]}
    assert len(list(public_names.losses(released))) == 2


def test_old_words_reach_the_new_code():
    python(
        "-c",
        """
from reaper import wording
from reaper.lifecycle.state import Notice, WorkloadState
from reaper.owners import companions
from reaper.people.outbox import Case
from reaper.people.store import Outbox, decode_outbox, encode_outbox, most_needed
import reaper.observe.companions

state = WorkloadState(notice=Notice("evict", 1))
assert (state.notice, state._replace(notice=None).warning) == (("evict", 1), None)
cases = decode_outbox({"outbox.json.zlib.base64": encode_outbox(Outbox(cases={"a": Case(1, letters=[])}))}).cases
assert isinstance(cases["a"], Case) and most_needed(cases=cases, count=1)["a"].letters == []
assert wording.moment(0) == "Jan 01 00:00:00 UTC"
companions.MAX_READ_SECONDS = 7
assert reaper.observe.companions.MAX_READ_SECONDS == 7
""",
    )


def test_our_own_code_uses_no_old_name():
    today = public_names.modules_in(ROOT)
    files = [*today.values(), *(ROOT / "bench").glob("*.py"), *(ROOT / "tests").rglob("*.py")]
    old = []
    for file in (file for file in files if "released" not in file.parts and "released" not in file.stem):
        for node in ast.walk(ast.parse(file.read_text())):
            for alias in node.names if isinstance(node, ast.ImportFrom) else ():
                paths = {node.module, f"{node.module}.{alias.name}"} & (MODULES.keys() - today.keys())
                if paths or alias.name in NAMES.get(node.module, ()) or node.module.startswith("bailiff.released."):
                    old.append(f"{file.name}: {node.module}.{alias.name}")
    assert old == ["public_names.py: bailiff.released.table.WORDS"]
