"""The entry point of `gpu-bailiff` and `kubectl bailiff`."""

import gc
import sys
from importlib import import_module
from importlib.util import find_spec, module_from_spec

import typer

COMMANDS = (
    "status",
    "explain",
    "extend",
    "release",
    "restore",
    "doctor",
    "report",
    "backtest",
    "dashboard",
    "lift-hold",
    "notify-test",
    "check",
    "demo",
    "webhook",
    "reaper",
    "portal",
)


def run() -> None:
    app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.callback(help="Checks GPU requests at admission and takes idle GPUs back, with notice.")(lambda: None)
    arguments = _command_first(sys.argv[1:])
    if arguments[:1] in (["webhook"], ["reaper"]):
        # structlog would otherwise spend 5 MB on importing it, for colours that the services never use.
        sys.modules["rich"] = None  # type: ignore[assignment]
    _skip_unused_clients()
    gc.disable()  # importing makes many objects and little garbage
    # Only the command in use is imported, which keeps the services small and the others quick.
    for name in arguments[:1] if arguments and arguments[0] in COMMANDS else COMMANDS:
        app.command(name)(import_module(f"bailiffctl.commands.{name.replace('-', '_')}").command)
    gc.freeze()
    gc.enable()
    app(arguments)


def _skip_unused_clients() -> None:
    """We use only the `kubernetes` package's configuration. Its __init__ files import all the rest, which is 9 MB."""
    for name in ("kubernetes", "kubernetes.aio"):
        if name not in sys.modules and (spec := find_spec(name)):
            sys.modules[name] = module_from_spec(spec)  # the package, without running its __init__


def _command_first(arguments: list[str]) -> list[str]:
    """As with kubectl, flags may come before the command."""
    index = 0
    while index < len(arguments) and arguments[index].startswith("-") and arguments[index] != "--help":
        index += 1 if "=" in arguments[index] else 2
    return arguments[index : index + 1] + arguments[:index] + arguments[index + 1 :]
