"""What every service does: log, and run its background tasks until it is told to stop."""

import asyncio
import logging
import os
import signal
import sys
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager
from typing import Any

import structlog


def configure_logging() -> None:
    """One JSON object per line on stderr. Raises ValueError for a LOGLEVEL that is not one."""
    name = os.environ.get("LOGLEVEL", "").strip().upper() or "INFO"
    level = logging.getLevelNamesMapping().get(name)
    if level is None:
        raise ValueError(f"LOGLEVEL is {name!r}: use DEBUG, INFO, WARNING or ERROR")
    logging.basicConfig(level=logging.WARNING, format="%(message)s")
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso", key="time"),
            structlog.processors.format_exc_info,
            structlog.processors.JSONRenderer(),
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )


def stop_signal() -> asyncio.Event:
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    return stop


async def until_first_ends(*jobs: Coroutine[Any, Any, object]) -> None:
    """If a background job fails, so does the service: Kubernetes restarts it, where a dead watch would go unnoticed."""
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in done:
            task.result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


@contextmanager
def contained(what: str, *expected: type[Exception], **about: str) -> Iterator[None]:
    """Logs an exception and goes on, so that trouble with one object does not end the work on all the others."""
    try:
        yield
    except expected as error:
        structlog.get_logger().warning(what, **about, cause=str(error))
    except Exception:
        structlog.get_logger().exception(what, **about)
