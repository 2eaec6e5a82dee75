"""Running a command against the cluster, with the caller's own credentials."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from typing import TypeVar

from bailiff.kube.client import ApiError, Kube
from bailiff.policy.environment import policy_in_force
from bailiff.service import configure_logging
from bailiffctl.output import BAD_INPUT, NEGATIVE, fail

T = TypeVar("T")


def with_cluster(kubeconfig: str | None, context: str | None, job: Callable[[Kube], Awaitable[T]]) -> T:
    async def run() -> T:
        async with Kube(kubeconfig, context) as kube:
            return await job(kube)

    try:
        return asyncio.run(run())
    except ApiError as error:
        fail(str(error), NEGATIVE if "denied the request" in str(error) else BAD_INPUT)


def run_service(kubeconfig: str | None, context: str | None, serve: Callable[[Kube], Awaitable[None]]) -> None:
    try:
        configure_logging()
        policy_in_force("", os.environ)
    except ValueError as error:
        fail(str(error))
    try:
        with_cluster(kubeconfig, context, serve)
    except OSError as error:  # such as a port that is taken
        fail(str(error))
