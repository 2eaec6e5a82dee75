import sys
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from bailiff.text import counted
from bailiff.yamlfile import FileError
from bailiffctl import options
from bailiffctl.offline.documents import files_in, objects_in, read_limited
from bailiffctl.offline.verdicts import Checker, Remark, Severity
from bailiffctl.output import BAD_INPUT, NEGATIVE, fail, print_json, say
from webhook.facts import Cluster

_COLOURS = {"error": "red", "denied": "red", "warning": "yellow", "note": None}


def command(
    paths: Annotated[list[str] | None, typer.Argument(metavar="[FILE|DIR|-]...", show_default=False)] = None,
    policy: options.PolicyFile = None,
    namespace: Annotated[str, typer.Option("--namespace", "-n", help="For manifests that name none.")] = "default",
    output: options.Output = options.Format.TEXT,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """Give the webhook's verdict on manifests, with no cluster. With --policy alone, check the policy."""
    checker = Checker(Cluster(options.policy_file(policy)), namespace, time.time())
    if not paths and not policy and sys.stdin.isatty():
        fail("name a file or a folder, or pipe manifests in")
    remarks = [remark for path in paths or ["-"] * (not policy) for remark in _check(path, checker)]
    counts = Counter(remark.severity for remark in remarks)
    if output is options.Format.JSON:
        print_json(
            {"allowed": not counts["denied"] and not counts["error"], "checked": checker.checked, "findings": remarks}
        )
    else:
        for remark in remarks:
            place = ":".join(str(part) for part in (remark.file, remark.line) if part)
            say(
                ": ".join(filter(None, (place, remark.object, remark.message))),
                lead=f"{remark.severity + ':':<9}",
                colour=_COLOURS[remark.severity],
            )
        nouns: dict[Severity, str] = {"denied": "denial", "warning": "warning", "error": "error"}
        tally = ", ".join(counted(counts[severity], noun) for severity, noun in nouns.items())
        say(
            f"Checked {counted(checker.checked, 'GPU pod template')}: {tally}."
            if paths or not policy
            else "The policy is valid."
        )
    raise typer.Exit(BAD_INPUT if counts["error"] else NEGATIVE if counts["denied"] else 0)


def _check(path: str, checker: Checker) -> Iterator[Remark]:
    objects = 0
    for file in [None] if path == "-" else files_in(Path(path)):
        name = str(file or "<stdin>")
        try:
            with file.open("rb") if file else sys.stdin.buffer as stream:
                content = read_limited(stream)
            for item in objects_in(content):
                objects += 1
                try:
                    yield from checker.check(name, item)
                except FileError as error:
                    yield Remark(name, error.line, "error", error.cause)
        except FileError as error:
            objects += 1
            yield Remark(name, error.line, "error", error.cause)
        except OSError as error:
            objects += 1
            yield Remark(name, None, "error", error.strerror or str(error))
    if not objects:
        yield Remark(path, None, "warning", "it holds no Kubernetes object, which would have a `kind`")
