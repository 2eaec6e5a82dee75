"""From a verdict to a real inbox, in virtual time. A timeout of an hour warns at minute 45."""

import asyncio
import json
import os
import re
import zlib
from base64 import b64encode

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from bailiff.policy.model import Receiver
from bailiff.times import format_instant
from bailiffctl.sandbox.inbox import Inbox
from reaper.decide.state import Verdict
from reaper.judge.clock import Clock
from reaper.model.facts import Facts
from reaper.model.reasons import Reason
from reaper.tell import links
from reaper.tell.handover import take_over
from reaper.tell.notifier import Notifier
from reaper.tell.outbox import OutboxEntry
from reaper.tell.outbox_store import MAX_BYTES, Outbox, decode_outbox, encode_outbox
from tests.support.old_rig import Rig, path_of
from tests.support.timeline import START

ANN, ADMIN, KEY = "ann@example.com", "admin@example.com", "k" * 32
OUTBOX = "outbox.json.zlib.base64"


@pytest.fixture
def inbox():
    with Inbox() as inbox:
        yield inbox


@pytest.fixture
def start(monkeypatch, inbox):
    def start(idle=None, contacts=None, notify="ann", events=("warning", "withdrawal", "reclaim"), **more):
        policy = {
            "idle": {"mode": "enforce"} | (idle or {}),
            "contacts": {"domains": ["example.com"]} | (contacts or {}),
            "notify": [{"format": "email", "urlKey": "smtp", "from": "gpus@example.com", "events": events}],
            "portal": {"url": "https://gpus.example.com"},
        }
        rig = Rig(monkeypatch, json.dumps(policy | more)).add("p", annotations={"gpu-bailiff/notify": notify})
        rig.credentials = {"smtp": inbox.url, "portal-key": KEY}
        return rig

    return start


def heard(inbox, address=ANN):
    return [re.search("Last call|Idle|withdrawn|was|$", mail.subject)[0] for mail in inbox.to(address)]


def minute_named(mail):
    hour, minute = re.search(r"(\d\d):(\d\d)", mail.subject).groups()
    return (int(hour) * 60 + int(minute) - START / 60) % 1440


def minute_of(rig, reason):
    return next(minute for event, minute in reversed(rig.events("p")) if event == reason)


def said(rig, reason):
    return [body["message"] for _, body in rig.kube.writes if body.get("reason") == reason]


def flap(rig):
    rig.works("p")
    rig.run(1)
    rig.evidence.clocks["p"] = Clock(Reason.IDLE, idle_since=rig.now, through=rig.now)


def test_one_warning_and_one_reclaim_in_the_policys_zone(start, inbox):
    rig = start(notify="ann, x@elsewhere.example", timeZone="Asia/Kolkata").run(70)
    warning, reclaim = inbox.mails
    assert (heard(inbox), rig.evicted()) == (["Idle", "was"], ["p"])
    assert links.claim_in(warning.link.rpartition("/")[2], KEY, rig.now).uid == "p"
    assert (reclaim.link, reclaim.message["In-Reply-To"]) == (None, warning.message["Message-ID"])
    assert all(" IST" in text for text in (warning.subject, *said(rig, "GPUIdle"), *said(rig, "GPUReclaimed")))
    (dropped,) = said(rig, "GPUContactDropped")
    assert "x@elsewhere.example" in dropped
    assert "/w/" not in str(rig.kube.writes)


def test_without_a_usable_key_the_mail_has_the_command(start, inbox):
    rig = start()
    rig.credentials["portal-key"] = "short"
    rig.run(46)
    assert (inbox.mails[0].link, "kubectl bailiff extend -n ml pod/p" in inbox.mails[0].body) == (None, True)


def test_under_require_notice_the_period_starts_at_the_acceptance(start, inbox):
    inbox.refusals["*"] = "451 later"
    rig = start({"requireNotice": True}).run(120)
    assert (rig.verdicts["p"].reason, rig.evicted()) == (Reason.NOT_TOLD, [])
    assert ["451 later" in text for text in said(rig, "GPUNotTold")] == [True]
    inbox.refusals.clear()
    rig.run(30)
    assert heard(inbox) == ["Idle", "was"]
    accepted = (inbox.mails[0].message["Date"].datetime.timestamp() - START) / 60
    assert 120 < accepted <= minute_named(inbox.mails[0]) - 15 <= minute_of(rig, "GPUReclaimed") - 15


def test_a_contact_that_is_added_later_ends_not_told(start, inbox):
    rig = start({"requireNotice": True}, notify="").run(90)
    assert (rig.verdicts["p"].reason, "Nobody is told" in said(rig, "GPUNotTold")[0]) == (Reason.NOT_TOLD, True)
    rig.kube.documents[path_of("p")]["metadata"]["annotations"]["gpu-bailiff/notify"] = "ann"
    assert (rig.run(15).evicted(), rig.run(3).evicted(), heard(inbox)) == ([], ["p"], ["Idle", "was"])


def test_where_every_contact_is_refused_the_fallback_is_told_without_a_link(start, inbox):
    inbox.refusals[ANN] = "550 no such user"
    rig = start({"requireNotice": True}, {"fallback": [ADMIN]}).run(70)
    assert (heard(inbox, ADMIN), inbox.mails[0].link, rig.evicted()) == (["Idle", "was"], None, ["p"])


@pytest.mark.parametrize(("meanwhile", "expected"), [(lambda rig: rig.run(20), ["was"]), (flap, [])])
def test_after_an_outage_only_what_is_still_true_is_sent(start, inbox, meanwhile, expected):
    inbox.refusals["*"] = "451 later"
    rig = start().run(50)
    meanwhile(rig)
    inbox.refusals.clear()
    rig.run(5)
    assert heard(inbox) == expected


@pytest.mark.parametrize("required", [False, True])
def test_a_workload_that_flaps_mails_once_and_still_gets_its_whole_notice(start, inbox, required):
    rig = start({"requireNotice": required})
    for _ in range(8):
        flap(rig.run(55))
    assert (heard(inbox), len(said(rig, "GPUIdle"))) == (["Idle", "withdrawn"], 8)
    assert (rig.run(74).evicted(), heard(inbox)[2:]) == ([], ["Idle"])
    assert (rig.run(4).evicted(), heard(inbox)[2:]) == (["p"], ["Idle", "was"])
    assert minute_named(inbox.mails[2]) <= minute_of(rig, "GPUReclaimed")


def test_nobody_loses_a_workload_whose_deferred_warning_met_an_outage(start, inbox):
    rig = start()
    flap(rig.run(55))
    inbox.refusals["*"] = "451 later"
    assert rig.run(150).evicted() == []
    inbox.refusals.clear()
    assert (rig.run(15).evicted(), rig.run(4).evicted()) == ([], ["p"])
    assert heard(inbox) == ["Idle", "withdrawn", "Idle", "was"]


def test_the_warning_after_an_extension_is_not_held_back(start, inbox):
    rig = start().run(50)
    until = {"gpu-bailiff/idle-timeout": "2h"}
    rig.kube.documents[path_of("p")]["metadata"]["annotations"] |= until
    assert (rig.run(56).evicted(), heard(inbox)) == ([], ["Idle", "withdrawn", "Idle"])


def test_a_last_call_needs_an_acceptance_of_its_own(start, inbox):
    rig = start({"requireNotice": True, "reclaimWhen": "contended"})
    for name in "abc":
        rig.add(name).works(name)
    rig.run(200)
    inbox.refusals["*"] = "451 later"
    rig.add_waiting("next")
    assert (rig.run(20).evicted(), rig.verdicts["p"].reason) == ([], Reason.NOT_TOLD)
    inbox.refusals.clear()
    assert (rig.run(2).evicted(), rig.run(3).evicted()) == ([], ["p"])
    assert heard(inbox) == ["Idle", "Last call", "was"]


@pytest.mark.parametrize(("mode", "expected"), [("observe", ["Idle", "was"]), ("enforce", ["Idle"])])
def test_a_rehearsal_goes_to_one_address_without_a_link_and_never_counts(start, inbox, mode, expected):
    rig = start({"mode": mode, "requireNotice": True}, {"rehearsal": ADMIN}).run(120)
    assert (heard(inbox, ADMIN), heard(inbox), rig.evicted()) == (expected, [], [])
    assert all(f"would have gone to {ANN}" in mail.body and not mail.link for mail in inbox.mails)


def test_observe_mode_alone_tells_nobody(start, inbox):
    assert (start({"mode": "observe"}).run(70).verdicts["p"].reason, inbox.mails) == (Reason.WOULD_RECLAIM, [])


def test_a_deposed_leader_sends_nothing(start, inbox):
    inbox.refusals["*"] = "451 later"
    rig = start().run(46)
    inbox.refusals.clear()
    rig.leads = False
    rig.run(5)
    assert heard(inbox) == []
    rig.leads = True
    rig.run(1)
    assert heard(inbox) == ["Idle"]


def test_a_leader_that_finds_no_outbox_sends_the_warning_that_stands(start, inbox):
    rig = start({"requireNotice": True}).run(50)
    rig.new_leader()
    take_over(rig.workloads(), format_instant(rig.now), rig.evidence, rig.reporter, rig.policy.telemetry, rig.now)
    assert (rig.run(15).evicted(), rig.run(3).evicted(), heard(inbox)) == ([], ["p"], ["Idle", "Idle", "was"])


@pytest.mark.parametrize("listed", [True, False])
def test_restores_findings_and_digests_go_only_where_they_are_listed(start, inbox, listed):
    rig = start(contacts={"fallback": [ADMIN]}, events=["restore", "finding", "digest"] if listed else ["warning"])

    async def tell():
        await rig.reporter.tell_finding(rig.workloads()[0], "UnusedCards", "One card is idle.", rig.policy)
        await rig.reporter.tell_restore("ml", "batch/v1", "Job", "j", "unknown", "GPUs are free.", rig.policy)
        await rig.reporter.tell_digest("This week", "a\nb", rig.policy)
        await rig.notifier.dispatcher.flush(60)

    asyncio.run(tell())
    expected = [
        ((ANN,), "About the GPU of your Pod p (UnusedCards)"),
        ((ADMIN,), "The Job j is starting again"),
        ((ADMIN,), "This week"),
    ]
    assert [(mail.to, mail.subject) for mail in inbox.mails] == expected * listed


def test_an_outbox_of_version_1_opens_and_a_restore_reaches_whoever_heard_of_the_reclaim(start, inbox):
    stored = """{"cases": {"u": {"touched": 1, "contacts": ["bob@example.com"], "source": "its owner",
        "title": "Jupyter server"},
        "w": {"touched": 1, "earned": 5, "heldTo": 7, "warning": {"text": "", "deadline": 3},
        "letters": [{"event": "warning", "to": {"receiver": "json a"}, "facts": {"text": ""}, "at": 1, "id": "x"}]}},
        "quietUntil": {"json a": 9}}"""
    rig = start(events=["restore"])
    outbox = rig.notifier.dispatcher.outbox = decode_outbox({OUTBOX: b64encode(zlib.compress(stored.encode()))})
    assert (outbox.entries["w"].promised(True, 2), outbox.quiet_until) == (7, {"json a": 9})

    async def tell():
        await rig.reporter.tell_restore("ml", "v1", "Pod", "jupyter-bob", "u", "You asked for it.", rig.policy)
        await rig.notifier.dispatcher.flush(60)

    asyncio.run(tell())
    assert [mail.subject for mail in inbox.to("bob@example.com")] == ["Your Jupyter server is starting again"]


def test_a_program_can_send_through_a_notifier_of_its_own(start, inbox):
    rig = start()

    async def send():
        got = asyncio.Queue()

        async def receiver(request):
            await got.put(await request.json())
            return web.Response()

        async with RawTestServer(receiver, host="127.0.0.1") as server, aiohttp.ClientSession() as session:
            notifier = Notifier(session, lambda: {"key": str(server.make_url("/"))})
            notifier.send((Receiver("key"),), "warning", rig.workloads()[0], Verdict(Reason.WARNED), "Idle.")
            return await asyncio.wait_for(got.get(), 60)

    assert asyncio.run(send())["message"] == "Idle."


def test_the_stored_outbox_is_bounded_and_keeps_the_warnings_that_stand():
    def noise():
        return b64encode(os.urandom(1000)).decode()

    entries = {f"old-{n}": OutboxEntry(2, source=noise()) for n in range(1000)} | {
        "warned": OutboxEntry(1, warning=Facts(noise()))
    }
    text = encode_outbox(Outbox(entries))
    assert len(text) <= MAX_BYTES
    assert decode_outbox({OUTBOX: text}).entries["warned"] == entries["warned"]


@pytest.mark.parametrize("text", ["", "?", "e30=", "eJyLjgUAARUAuQ=="])
def test_an_outbox_that_cannot_be_read_is_empty(text):
    assert decode_outbox({OUTBOX: text}) == Outbox()
