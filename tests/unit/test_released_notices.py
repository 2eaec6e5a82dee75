"""What a release sent through an aiohttp session still arrives."""

import subprocess
import sys

PROGRAM = """
import asyncio
import time

import aiohttp
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from bailiff.policy.model import Policy, Receiver
from reaper.people.channels import Parcel, http, slack, webhooks
from reaper.people.courier import hand_over
from reaper.people.dispatch import Dispatcher
from reaper.people.facts import Facts
from reaper.people.messages import Message
from reaper.people.outbox import Case, Letter, Recipient


async def main():
    async def receiver(request):
        print(request.path)
        return web.json_response({"ok": True})

    async with RawTestServer(receiver, host="127.0.0.1") as server, aiohttp.ClientSession() as session:
        secrets = {"url": str(server.make_url("/hook")), "token": "xoxb"}
        parcel = Parcel(Receiver("url", token_key="token"), secrets, "", "warning", Facts(""), Message("", ""), "id")
        for send in (hand_over, webhooks.send, slack.send):
            await send(session=session, parcel=parcel)
        async with http.posted(session, secrets["url"], json={}) as response:
            assert (response.status, await response.json()) == (200, {"ok": True})
        dispatcher = Dispatcher(session, lambda: secrets, None, lambda: True)
        dispatcher.policy = Policy(notify=(Receiver("url"),))
        dispatcher.outbox.cases["a"] = Case(0, [Letter("reclaim", Recipient("json url"), Facts(""), time.time())])
        await dispatcher.flush(60)


asyncio.run(main())
"""


def test_the_signatures_that_take_a_session_still_send():
    printed = subprocess.check_output([sys.executable, "-c", PROGRAM], env={}, text=True).splitlines()
    slack = ["/hook/users.lookupByEmail", "/hook/chat.postMessage"]
    assert [line for line in printed if line.startswith("/")] == ["/hook", "/hook", *slack, "/hook", "/hook"]
