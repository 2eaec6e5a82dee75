"""When JupyterHub last saw a server's user at work. It hears of that up to six minutes late."""

import asyncio
from collections.abc import Sequence

from bailiff.policy.model import Hub, Policy
from reaper.model.servers import Running, mismatch
from reaper.model.signs import Life, Sign, SourceHealth
from reaper.model.workloads import Workload
from reaper.observe.hubs import Hubs
from reaper.observe.signs.sources import Survey, patience
from reaper.observe.telemetry.http import FetchError


class HubSource:
    def __init__(self, hubs: Hubs) -> None:
        self._hubs = hubs

    async def read(self, workloads: Sequence[Workload], policy: Policy, now: float) -> Survey:
        surveys = await asyncio.gather(*(self._ask(hub, workloads, policy) for hub in policy.jupyterhub))
        lives = {uid: life for survey in surveys for uid, life in survey.lives.items()}
        return Survey(lives, [standing for survey in surveys for standing in survey.sources])

    async def _ask(self, hub: Hub, workloads: Sequence[Workload], policy: Policy) -> Survey:
        own = {w.uid: (w, w.server) for w in workloads if w.server and w.server.hub == hub}
        name = f"JupyterHub of namespace {hub.namespace}"
        try:
            async with asyncio.timeout(patience(policy)):
                running = await self._hubs.running(hub)
        except (FetchError, TimeoutError) as error:
            fault = str(error) or "it does not answer in time"
            unheard = Life(doubt=f"asking JupyterHub fails: {fault}")
            return Survey(dict.fromkeys(own, unheard), [SourceHealth(name, True, fault)])
        stateless = any(server.state is None for server in running.values())
        lives = {uid: _life_of(workload, running.get(server)) for uid, (workload, server) in own.items()}
        return Survey(lives, [SourceHealth(name, True, "its token lacks the scope admin:server_state" * stateless)])


def _life_of(workload: Workload, running: Running | None) -> Life:
    doubt = mismatch(running, workload.meta)
    if doubt or not running or not running.last_activity:
        return Life(doubt=doubt)
    return Life(Sign(running.last_activity.timestamp(), "JupyterHub saw activity in it"))
