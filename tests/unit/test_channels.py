"""Each way out, against a peer on loopback: a real SMTP server, a stand-in for Slack's API, and real apprise."""

import asyncio
import logging
import os
import subprocess
import sys
from contextlib import closing, suppress

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from aiosmtpd.smtp import AuthResult

from bailiff.policy.model import Receiver
from bailiffctl.sandbox.inbox import Inbox
from bailiffctl.sandbox.processes import free_port
from reaper import loop
from reaper.model.facts import Facts
from reaper.tell.channels import Delivery, NotAccepted
from reaper.tell.channels.https import retry_after
from reaper.tell.delivery import hand_over
from reaper.tell.messages import Message
from tests.support.servers import tls_for

pytestmark = pytest.mark.filterwarnings("ignore:.*(login_data|Requiring AUTH)")

LINK = f"https://gpus.example.com/w/{'a_b-' * 50}.c"
MARKUP = "<!channel> <https://x.example|here> @all [a](b) &lt;"
MAIL = Receiver("url", "email", sender="GPU team <gpus@example.com>")
DM = Receiver("url", "slack-dm", token_key="token")
LOGIN = {
    "auth_required": True,
    "authenticator": lambda *given: AuthResult(success=tuple(given[-1]) == (b"bot", b"p@ss"), handled=False),
}


@pytest.fixture(autouse=True)
def no_ambient_proxy(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


async def attempt(receiver, subject="Idle", **credentials):
    """Returns the refusal, if any."""
    message = Message(subject, f"{MARKUP}\n{LINK}")
    delivery = Delivery(receiver, credentials, "ann@example.com", "warning", Facts("text"), message, "id", LINK)
    try:
        return await hand_over(delivery)
    except NotAccepted as refusal:
        return refusal


def over_http(receiver, answer, url="http://{}"):
    """The refusal, and each request's path, token and body."""
    requests = []

    async def handler(request):
        body = await request.json() if "json" in request.content_type else dict(await request.post())
        requests.append((request.path, request.headers.get("Authorization"), body))
        return answer(request.path)

    async def run():
        async with RawTestServer(handler, host="127.0.0.1") as server:
            return await attempt(receiver, url=url.format(f"127.0.0.1:{server.port}"), token="xoxb-hush")

    return asyncio.run(run()), requests


@pytest.mark.parametrize(
    ("server", "url", "refusal"),
    [
        ("plain", "smtp://{}", None),
        ("starttls", "smtp://bot:p%40ss@{}?caKey=ca", None),
        ("tls", "smtps://bot:p%40ss@{}?caKey=ca", None),
        ("clear-login", "smtp://bot:p%40ss@{}?starttls=no", None),
        ("clear-login", "smtp://bot:p%40ss@{}", "offers no STARTTLS"),
        ("starttls", "smtp://bot:wrong@{}?caKey=ca", "answers 535"),
        ("starttls", "smtp://{}?caKey=ca", "answers 530"),
        ("starttls", "smtp://bot:p%40ss@{}", "certificate is not trusted"),
        ("tls", "smtps://bot:p%40ss@{}", "certificate is not trusted"),
        ("plain", "smtps://{}", "TLS handshake failed"),
        ("plain", "smtp://{}?caKey=absent", "has no key absent"),
        ("plain", "http://{}", "must look like"),
        ("plain", f"smtp://127.0.0.1:{free_port()}", "cannot be reached"),
    ],
    ids=lambda value: str(value).partition("127")[0],
)
def test_mail_goes_over_each_kind_of_connection_or_says_why_not(server, url, refusal):
    tls, ca = tls_for("127.0.0.1")
    options = {
        "plain": {},
        "starttls": LOGIN | {"tls_context": tls, "require_starttls": True},
        "tls": LOGIN | {"ssl_context": tls, "auth_require_tls": False},
        "clear-login": LOGIN | {"auth_require_tls": False},
    }
    with Inbox(**options[server]) as inbox:
        outcome = asyncio.run(attempt(MAIL, url=url.format(f"127.0.0.1:{inbox.port}"), ca=ca))
    assert len(inbox.mails) == (refusal is None), outcome
    assert (refusal or "None") in str(outcome)
    assert "127.0.0.1" not in str(outcome)


def test_a_mail_is_plain_text_with_its_link_whole_and_no_header_but_ours(tmp_path):
    with Inbox(tmp_path) as inbox:
        asyncio.run(attempt(MAIL, "J\u00fcrgen =?utf-8?q?=0D=0ABcc:_b@example.com?=", url=inbox.url))
    (mail,) = inbox.mails
    assert (mail.to, mail.link, mail.message["Bcc"]) == (("ann@example.com",), LINK, None)
    assert mail.subject == "J\u00fcrgen = ?utf-8?q?=0D=0ABcc:_b@example.com?="
    assert (mail.message.get_content_type(), mail.message["Auto-Submitted"]) == ("text/plain", "auto-generated")
    assert mail.message["From"] == MAIL.sender
    assert LINK in (tmp_path / "001.eml").read_text()
    assert (f'href="{LINK}"' in inbox.page(), "<!channel>" in inbox.page()) == (True, False)


@pytest.mark.parametrize(("answer", "blame"), [("550 no", "final"), ("451 later", "parcel")])
def test_a_servers_refusal_is_passed_on_without_the_link(answer, blame):
    with Inbox() as inbox:
        inbox.refusals["*"] = f"{answer} {LINK}"
        refusal = asyncio.run(attempt(MAIL, url=inbox.url))
    assert (str(refusal), refusal.blame) == (f"the mail server answers {answer} (the link)", blame)


def test_we_greet_with_the_senders_domain(monkeypatch):
    greetings = []

    class Relay(Inbox):
        async def handle_MAIL(self, server, session, envelope, address, _):
            greetings.append(session.host_name)
            envelope.mail_from = address
            return "250 OK"

    monkeypatch.setattr("socket.getfqdn", lambda *_: "gpu-bailiff-reaper-5d8f7")
    with Relay() as inbox:
        assert (asyncio.run(attempt(MAIL, url=inbox.url)), greetings) == (None, ["example.com"])


@pytest.mark.parametrize(
    ("step", "answer", "blame"),
    [
        ("RCPT", "530 5.7.0 Authentication required", "receiver"),
        ("RCPT", "554 5.7.1 <ann@example.com>: Relay access denied", "receiver"),
        ("RCPT", "554 5.7.1 Access denied", "receiver"),
        ("RCPT", "550 5.4.5 Daily quota exceeded", "receiver"),
        ("RCPT", "504 5.5.2 <pod>: Helo command rejected: need fully-qualified hostname", "receiver"),
        ("RCPT", "550 5.1.0 <gpus@example.com>: Sender address rejected: User unknown", "receiver"),
        ("RCPT", "550 relay not permitted", "receiver"),
        ("DATA", "550 5.4.5 Daily quota exceeded", "receiver"),
        ("DATA", "554 5.7.1 Rejected by policy", "receiver"),
        ("DATA", "554 5.2.0 SendAsDenied", "receiver"),
        ("DATA", "451 4.3.0 Try later", "parcel"),
        ("DATA", "550 5.6.0 Invalid content", "final"),
        ("RCPT", "550 5.1.1 <sender@example.com>: User unknown in relay recipient table", "final"),
        ("RCPT", "550 5.4.1 Recipient address rejected: Access denied", "final"),
        ("RCPT", "552 5.2.2 Mailbox full", "final"),
    ],
)
def test_only_what_is_about_the_mailbox_or_the_content_is_final(step, answer, blame):
    async def refuse(*_):
        return answer

    with type("Relay", (Inbox,), {f"handle_{step}": refuse})() as inbox:
        refusal = asyncio.run(attempt(MAIL, url=inbox.url))
    assert (answer in str(refusal), refusal.blame, refusal.unconfirmed) == (True, blame, False)


@pytest.mark.parametrize(("step", "unconfirmed"), [("RCPT", False), ("DATA", True)])
def test_a_relay_that_hangs_up_after_data_may_have_taken_the_mail(step, unconfirmed):
    async def hang_up(_, server, *__):
        server.transport.abort()
        return "250 OK"

    with type("Relay", (Inbox,), {f"handle_{step}": hang_up})() as inbox:
        assert asyncio.run(attempt(MAIL, url=inbox.url)).unconfirmed == unconfirmed


def test_slack_finds_the_person_and_gets_text_with_one_live_link():
    refusal, (lookup, post) = over_http(DM, lambda _: web.json_response({"ok": True, "user": {"id": "U1"}}))
    assert (refusal, lookup) == (None, ("/users.lookupByEmail", "Bearer xoxb-hush", {"email": "ann@example.com"}))
    assert post[0] == "/chat.postMessage"
    assert post[2] == {
        "channel": "U1",
        "text": f"Idle\n\n&lt;!channel&gt; &lt;https://x.example|here&gt; @all [a](b) &amp;lt;\n<{LINK}>",
        "mrkdwn": False,
        "parse": "none",
        "unfurl_links": False,
        "unfurl_media": False,
    }


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ({"data": {"ok": False, "error": "users_not_found"}}, ("users_not_found", "final", 0)),
        ({"data": {"ok": False, "error": "missing_scope", "needed": "chat:write"}}, ("chat:write", "receiver", 0)),
        ({"data": {"ok": False, "error": "messages_tab_disabled"}}, ("turn on the Messages tab", "receiver", 0)),
        ({"data": {}, "status": 429, "headers": {"Retry-After": "30"}}, ("429", "receiver", 30)),
        ({"text": "<html>"}, ("JSONDecodeError", "receiver", 0)),
    ],
)
def test_slacks_failures_count_even_inside_a_200(answer, expected):
    refusal, _ = over_http(DM, lambda _: web.json_response(**answer))
    assert (expected[0] in str(refusal), refusal.blame, refusal.retry_after) == (True, *expected[1:])


@pytest.mark.parametrize(
    ("header", "seconds"), [("7", 7), ("Thu, 01 Jan 1970 00:02:00 GMT", 60), ("999999", 3600), ("-1", 0), ("", 0)]
)
def test_retry_after_is_seconds_or_a_date(header, seconds):
    assert retry_after(header, 60) == seconds


@pytest.mark.parametrize(("form", "unconfirmed"), [("slack", True), ("json", False)])
def test_so_may_slack_have_taken_a_message_but_a_program_can_tell_a_repeat(form, unconfirmed):
    async def run():
        async def hang_up(request):
            await request.read()
            request.transport.close()
            return web.Response()

        async with RawTestServer(hang_up, host="127.0.0.1") as server:
            return await attempt(Receiver("url", form), url=str(server.make_url("/")))

    assert asyncio.run(run()).unconfirmed == unconfirmed


@pytest.mark.parametrize(
    ("receiver", "no_proxy", "calls", "tunnels"),
    [
        (Receiver("url", "json"), "", 1, 1),
        (Receiver("url", "slack"), ".svc, 10.0.0.0/8, fd00::/8", 1, 1),
        (DM, "", 2, 2),
        (Receiver("url", "json"), ".svc,127.0.0.1", 1, 0),
    ],
)
def test_calls_go_through_the_proxy(monkeypatch, tmp_path, caplog, receiver, no_proxy, calls, tunnels):
    (tls, ca), paths, asked = tls_for("127.0.0.1"), [], []
    (tmp_path / "ca").write_text(ca)
    caplog.set_level(logging.INFO)

    async def handler(request):
        paths.append(request.path)
        return web.json_response({"ok": True})

    async def pipe(reader, writer):
        with closing(writer), suppress(OSError):
            while data := await reader.read(65536):
                writer.write(data)

    async def run():
        async def tunnel(reader, writer):
            asked.append((await reader.readuntil(b"\r\n\r\n")).decode().partition(" HTTP")[0])
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", server.port)
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            await asyncio.gather(pipe(reader, far_writer), pipe(far_reader, writer))

        await (server := RawTestServer(handler, host="127.0.0.1")).start_server(ssl=tls, access_log=None)
        async with server, await asyncio.start_server(tunnel, "127.0.0.1") as proxy:
            monkeypatch.setenv("HTTPS_PROXY", f"127.0.0.1:{proxy.sockets[0].getsockname()[1]}")
            refusal = await attempt(receiver, url=f"https://127.0.0.1:{server.port}/hush", token="xoxb")
            assert (refusal, len(paths), asked) == (None, calls, [f"CONNECT 127.0.0.1:{server.port}"] * tunnels)

    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca"))
    monkeypatch.setenv("NO_PROXY", no_proxy)
    asyncio.run(run())
    assert "hush" not in caplog.text


def test_apprise_sends_inert_text_and_a_whole_link():
    refusal, ((path, _, body),) = over_http(Receiver("url", "apprise"), lambda _: web.Response(), "mmost://{}/hush")
    assert (refusal, path, body["text"].splitlines()[-1]) == (None, "/hooks/hush", LINK)
    assert [live for live in ("<", "@all", "](", "&lt;") if live in body["text"]] == []


@pytest.mark.parametrize("url", ["json://{}/hush", "nothing://{}/hush"])
def test_apprise_fails_without_logging_its_url(url, caplog, capfd):
    caplog.set_level(logging.DEBUG)
    refusal, _ = over_http(Receiver("url", "apprise"), lambda _: web.Response(status=500), url)
    ours = [record.getMessage() for record in caplog.records if not record.name.startswith("aiohttp")]
    assert "apprise" in str(refusal)
    assert "hush" not in f"{refusal} {ours} {capfd.readouterr()}"


def test_the_reaper_loads_no_channels_library_until_it_is_needed():
    code = "import sys, reaper.loop; print({'apprise', 'aiosmtplib', 'httpx'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_exporters_prometheus_and_hubs_are_still_read_directly(monkeypatch):
    """All three go through the session that the reaper is given."""

    async def exporter(_):
        return web.Response(text="read")

    async def run():
        class Reaper(loop.Reaper):
            async def run(self, stop):
                async with self._session.get(server.make_url("/metrics")) as response:
                    pages.append(await response.text())

        monkeypatch.setattr(loop, "Reaper", Reaper)
        async with RawTestServer(exporter, host="127.0.0.1") as server:
            await loop.serve(None, "127.0.0.1", free_port(), 15)

    pages = []
    monkeypatch.setenv("HTTP_PROXY", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setattr("gc.set_threshold", lambda _: None)
    asyncio.run(run())
    assert pages == ["read"]
