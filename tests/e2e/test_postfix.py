"""The policy in docs/notices.md, as it is pasted, against a strict Postfix."""

import asyncio
import re
import smtplib
import ssl
from pathlib import Path

import pytest
import yaml
from aiohttp import web

from bailiff import names
from bailiff.policy.model import Receiver
from bailiffctl.sandbox.processes import wait_for
from reaper.model.facts import Facts
from reaper.tell.channels import Delivery, NotAccepted
from reaper.tell.delivery import hand_over
from reaper.tell.messages import Message
from tests.support.postfix import postfix
from tests.support.servers import http_server

pytestmark = pytest.mark.postfix

DOC = Path(__file__).parents[2] / "docs/notices.md"


@pytest.fixture(scope="module")
def server():
    with postfix("gpus", "gpu-team", "you", "ann", "bob", "cy") as server:
        yield server


def credentials(server):
    return {"smtp": f"smtp://127.0.0.1:{server.port}?caKey=ca", "ca": server.ca}


def send(server, address, sender="gpus@example.com", text="Idle"):
    receiver = Receiver("smtp", "email", sender=sender)
    asyncio.run(
        hand_over(Delivery(receiver, credentials(server), address, "warning", Facts(""), Message(text, text), "id"))
    )


def test_it_refuses_a_client_that_greets_with_a_pods_name(server):
    with smtplib.SMTP("127.0.0.1", server.port, "gpu-bailiff-reaper-5d8f7") as client:
        client.starttls(context=ssl.create_default_context(cadata=server.ca))
        with pytest.raises(smtplib.SMTPRecipientsRefused, match="need fully-qualified hostname"):
            client.sendmail("gpus@example.com", "cy@example.com", "")


@pytest.mark.parametrize(
    ("address", "sender", "answer", "blame"),
    [
        ("gone@example.com", "gpus@example.com", "550 5.1.1", "final"),
        ("cy@example.org", "gpus@example.com", "554 5.7.1", "receiver"),
        ("cy@example.com", "typo@example.com", "550 5.1.0", "receiver"),
        ("cy@example.com", "gpus@cluster", "504 5.5.2", "receiver"),
    ],
)
def test_only_an_unknown_recipient_is_final(server, address, sender, answer, blame):
    with pytest.raises(NotAccepted, match=answer) as refusal:
        send(server, address, sender)
    assert refusal.value.blame == blame


def test_text_beyond_ascii_arrives_whole(server):
    send(server, "cy@example.com", "J\u00fcrgen <gpus@example.com>", text := "\u5b9f\u9a8c " * 40 + "idle")
    (mail,) = wait_for(lambda: server.to("cy"), "the mail")
    assert (mail.subject, mail.body.strip()) == (text, text)


def test_the_documented_policy_reaches_owners_and_the_fallback(world, server):
    posts = []

    async def slack(request):
        posts.append(await request.json())
        return web.Response()

    policy, users = map(yaml.safe_load, re.findall(r"```yaml\n(.*?)```", DOC.read_text(), re.DOTALL))
    policy["contacts"] |= users["contacts"]
    with http_server(world.sandbox, slack) as address:
        world.secret(**credentials(server), slack=f"http://{address}/hook")
        world.policy(**policy, idle={"requireNotice": True})
        tried = world.cli("notify-test", "you@example.com", "--shared")
    assert (tried.returncode, len(posts)) == (0, 1), tried.stdout
    assert wait_for(lambda: server.to("you"), "the sample")[0].subject.startswith("[Test] Idle GPUs")

    world.node()
    for name, user in (("named", "ann"), ("mapped", "dev:bob-example.com"), ("unknown", "gone")):
        world.pod(name, annotations={names.NOTIFY: user})
    world.reaper()
    for user in ("ann", "bob", "gpu-team"):
        wait_for(lambda user=user: len(server.to(user)) == 2, f"two mails to {user}")
        warning, reclaim = server.to(user)
        assert (warning.subject[:8], " was evicted" in reclaim.subject) == ("Idle GPU", True)
        assert (warning.message["From"], reclaim.message["In-Reply-To"]) == (
            "GPU team <gpus@example.com>",
            warning.message["Message-ID"],
        )
        assert warning.message["Received"].startswith("from example.com ")
