"""What has been retired still works."""

import asyncio

import aiohttp
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from bailiff.policy.model import Receiver
from bailiff.released.reaper import Notifier
from bailiffctl.sandbox.gpus import SimulatedNode
from reaper.decide.state import Verdict
from reaper.model.reasons import Reason
from tests.support.timeline import Timeline


def test_a_program_can_send_through_a_notifier_of_its_own():
    (workload,) = Timeline(SimulatedNode("n")).add("p").workloads()

    async def send():
        got = asyncio.Queue()

        async def receiver(request):
            await got.put(await request.json())
            return web.Response()

        async with RawTestServer(receiver, host="127.0.0.1") as server, aiohttp.ClientSession() as session:
            notifier = Notifier(session, lambda: {"key": str(server.make_url("/"))})
            notifier.send((Receiver("key"),), "warning", workload, Verdict(Reason.WARNED), "Idle.")
            return await asyncio.wait_for(got.get(), 60)

    assert asyncio.run(send())["message"] == "Idle."
