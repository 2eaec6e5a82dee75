import subprocess
from pathlib import Path

from bailiffctl.sandbox.processes import clean_environment
from bailiffctl.sandbox.services import COMMAND

ROOT = Path(__file__).parents[2]


def cli(*arguments, stdin="", command=COMMAND, **env):
    command = [*command, *map(str, arguments)]
    result = subprocess.run(
        command, input=stdin, capture_output=True, text=True, env=clean_environment() | env, timeout=300
    )
    assert "Traceback" not in result.stderr, result.stderr
    return result
