"""From a verdict to an inbox, in virtual time. A timeout of an hour warns at minute 45."""

import json
import os
import re
import zlib
from base64 import b64encode

import pytest

from bailiff import names
from bailiff.kube.resources import CONFIGMAPS
from bailiff.times import parse_instant
from reaper.model.facts import Facts
from reaper.tell import links
from reaper.tell.outbox import OutboxEntry
from reaper.tell.outbox_store import MAX_BYTES, Outbox, decode_outbox, encode_outbox
from tests.support.timeline import START

ANN, ADMIN, KEY = "ann@example.com", "admin@example.com", "k" * 32
OUTBOX = "outbox.json.zlib.base64"
OUTBOX_PATH = CONFIGMAPS.path(names.NAMESPACE, names.NOTICES_CONFIGMAP)


@pytest.fixture
def start(new_rig):
    def start(idle=None, at=START, contacts=None, notify="ann", events=("warning", "withdrawal", "reclaim"), **more):
        policy = {
            "idle": {"mode": "enforce"} | (idle or {}),
            "contacts": {"domains": ["example.com"]} | (contacts or {}),
            "notify": [{"format": "email", "urlKey": "smtp", "from": "gpus@example.com", "events": events}],
            "portal": {"url": "https://gpus.example.com"},
        }
        rig = new_rig(json.dumps(policy | more), start=at).add("p", annotations={"gpu-bailiff/notify": notify})
        return rig.set_credentials({"portal-key": KEY})

    return start


def heard(rig, address=ANN):
    return [re.search("Last call|Idle|withdrawn|was|$", mail.subject)[0] for mail in rig.inbox.to(address)]


def minute_named(mail):
    hour, minute = re.search(r"(\d\d):(\d\d)", mail.subject).groups()
    return (int(hour) * 60 + int(minute) - START / 60) % 1440


def minute_of(rig, reason):
    return next(minute for event, minute in reversed(rig.events("p")) if event == reason)


def flap(rig):
    rig.set_activity("p", "busy").run(0.5).set_activity("p", "idle").run(0.5)


def test_one_warning_and_one_reclaim_in_the_policys_zone(start):
    rig = start(notify="ann, x@elsewhere.example", timeZone="Asia/Kolkata").run(70)
    warning, reclaim = rig.inbox.mails
    assert (heard(rig), rig.evicted()) == (["Idle", "was"], ["p"])
    assert links.claim_in(warning.link.rpartition("/")[2], KEY, rig.now).name == "p"
    assert (reclaim.link, reclaim.message["In-Reply-To"]) == (None, warning.message["Message-ID"])
    assert all(" IST" in text for text in (warning.subject, *rig.said("p", "GPUIdle"), *rig.said("p", "GPUReclaimed")))
    (dropped,) = rig.said("p", "GPUContactDropped")
    assert "x@elsewhere.example" in dropped
    assert "/w/" not in str(rig.writes)


def test_without_a_usable_key_the_mail_has_the_command(start):
    rig = start().set_credentials({"portal-key": "short"}).run(46)
    assert (rig.inbox.mails[0].link, "kubectl bailiff extend -n ml pod/p" in rig.inbox.mails[0].body) == (None, True)


def test_under_require_notice_the_period_starts_at_the_acceptance(start):
    rig = start({"requireNotice": True})
    rig.inbox.refusals["*"] = "451 later"
    rig.run(120)
    assert (rig.condition("p")["reason"], rig.evicted()) == ("NotTold", [])
    assert ["451 later" in text for text in rig.said("p", "GPUNotTold")] == [True]
    rig.inbox.refusals.clear()
    rig.run(30)
    assert heard(rig) == ["Idle", "was"]
    accepted = (rig.inbox.mails[0].message["Date"].datetime.timestamp() - START) / 60
    assert 120 < accepted <= minute_named(rig.inbox.mails[0]) - 15 <= minute_of(rig, "GPUReclaimed") - 15


def test_a_contact_that_is_added_later_ends_not_told(start):
    rig = start({"requireNotice": True}, notify="").run(90)
    assert (rig.condition("p")["reason"], "Nobody is told" in rig.said("p", "GPUNotTold")[0]) == ("NotTold", True)
    rig.annotate("p", "gpu-bailiff/notify", "ann")
    assert (rig.run(15).evicted(), rig.run(3).evicted(), heard(rig)) == ([], ["p"], ["Idle", "was"])


def test_where_every_contact_is_refused_the_fallback_is_told_without_a_link(start):
    rig = start({"requireNotice": True}, contacts={"fallback": [ADMIN]})
    rig.inbox.refusals[ANN] = "550 no such user"
    rig.run(70)
    assert (heard(rig, ADMIN), rig.inbox.mails[0].link, rig.evicted()) == (["Idle", "was"], None, ["p"])


@pytest.mark.parametrize(("meanwhile", "expected"), [(lambda rig: rig.run(20), ["was"]), (flap, [])])
def test_after_an_outage_only_what_is_still_true_is_sent(start, meanwhile, expected):
    rig = start()
    rig.inbox.refusals["*"] = "451 later"
    rig.run(50)
    meanwhile(rig)
    rig.inbox.refusals.clear()
    rig.run(5)
    assert heard(rig) == expected


@pytest.mark.parametrize("required", [False, True])
def test_a_workload_that_flaps_mails_once_and_still_gets_its_whole_notice(start, required):
    rig = start({"requireNotice": required})
    for _ in range(8):
        flap(rig.run(55))
    assert (heard(rig), len(rig.said("p", "GPUIdle"))) == (["Idle", "withdrawn"], 8)
    assert (rig.run(74).evicted(), heard(rig)[2:]) == ([], ["Idle"])
    assert (rig.run(4).evicted(), heard(rig)[2:]) == (["p"], ["Idle", "was"])
    assert minute_named(rig.inbox.mails[2]) <= minute_of(rig, "GPUReclaimed")


def test_nobody_loses_a_workload_whose_deferred_warning_met_an_outage(start):
    rig = start()
    flap(rig.run(55))
    rig.inbox.refusals["*"] = "451 later"
    assert rig.run(150).evicted() == []
    rig.inbox.refusals.clear()
    assert (rig.run(15).evicted(), rig.run(4).evicted()) == ([], ["p"])
    assert heard(rig) == ["Idle", "withdrawn", "Idle", "was"]


def test_the_warning_after_an_extension_is_not_held_back(start):
    rig = start().run(50).annotate("p", "gpu-bailiff/idle-timeout", "2h")
    assert (rig.run(56).evicted(), heard(rig)) == ([], ["Idle", "withdrawn", "Idle"])


def test_a_last_call_needs_an_acceptance_of_its_own(start):
    rig = start({"requireNotice": True, "reclaimWhen": "contended"})
    for name in "abc":
        rig.add(name, activity="busy")
    rig.run(90)
    rig.inbox.refusals["*"] = "451 later"
    rig.add("next")
    assert (rig.run(20).evicted(), rig.condition("p")["reason"]) == ([], "NotTold")
    rig.inbox.refusals.clear()
    assert (rig.run(2).evicted(), rig.run(3).evicted()) == ([], ["p"])
    assert heard(rig) == ["Idle", "Last call", "was"]


@pytest.mark.parametrize(("mode", "expected"), [("observe", ["Idle", "was"]), ("enforce", ["Idle"])])
def test_a_rehearsal_goes_to_one_address_without_a_link_and_never_counts(start, mode, expected):
    rig = start({"mode": mode, "requireNotice": True}, contacts={"rehearsal": ADMIN}).run(120)
    assert (heard(rig, ADMIN), heard(rig), rig.evicted()) == (expected, [], [])
    assert all(f"would have gone to {ANN}" in mail.body and not mail.link for mail in rig.inbox.mails)


def test_observe_mode_alone_tells_nobody(start):
    rig = start({"mode": "observe"}).run(70)
    assert (rig.condition("p")["reason"], rig.inbox.mails) == ("WouldReclaim", [])


def test_a_deposed_leader_sends_nothing(start):
    rig = start()
    rig.inbox.refusals["*"] = "451 later"
    rig.run(46).set_leader("another").run(0.25).inbox.refusals.clear()
    assert heard(rig.run(1.5)) == []
    assert heard(rig.set_leader("").run(2)) == ["Idle"]


def test_a_leader_that_finds_no_outbox_sends_the_warning_that_stands(start):
    rig = start({"requireNotice": True}).run(50)
    rig.stop().api.delete(OUTBOX_PATH)
    rig.start()
    assert (rig.run(15).evicted(), rig.run(3).evicted(), heard(rig)) == ([], ["p"], ["Idle", "Idle", "was"])


@pytest.mark.parametrize("listed", [True, False])
def test_restores_findings_and_digests_go_only_where_they_are_listed(start, listed):
    events = ["restore", "finding", "digest"] if listed else ["withdrawal"]
    at = parse_instant("2030-03-17T22:50:00Z")  # a Sunday
    rig = start(at=at, contacts={"fallback": [ADMIN]}, events=events, findings={"after": "10m"}).set_cpu("p", 4)
    rig.add("j", kind="Job").run(62).ask_restore("j").run(15)
    expected = [
        ((ANN,), "Advice about the GPU of your Pod p"),
        ((ADMIN,), "The Job j is starting again"),
        ((ADMIN,), "GPU use, 2030-03-17 (UTC)"),
    ]
    assert [(mail.to, mail.subject) for mail in rig.inbox.mails] == expected * listed


def test_an_outbox_of_version_1_opens_and_a_restore_reaches_whoever_heard_of_the_reclaim(start):
    stored = """{"cases": {"u": {"touched": 1, "contacts": ["bob@example.com"], "source": "its owner",
        "title": "Jupyter server"},
        "w": {"touched": 1, "earned": 5, "heldTo": 7, "warning": {"text": "", "deadline": 3},
        "letters": [{"event": "warning", "to": {"receiver": "json a"}, "facts": {"text": ""}, "at": 1, "id": "x"}]}},
        "quietUntil": {"json a": 9}}"""
    outbox = decode_outbox({OUTBOX: b64encode(zlib.compress(stored.encode())).decode()})
    assert (outbox.entries["w"].promised(True, 2), outbox.quiet_until) == (7, {"json a": 9})

    rig = start(events=["restore"]).add("j", kind="Job").run(62).stop()
    stored = stored.replace('"u": {"touched": 1', f'"{rig.get("j")["metadata"]["uid"]}": {{"touched": {rig.now}')
    rig.api.patch(OUTBOX_PATH, {"data": {OUTBOX: b64encode(zlib.compress(stored.encode())).decode()}}, "")
    rig.start().ask_restore("j").run(2)
    assert [mail.subject for mail in rig.inbox.to("bob@example.com")] == ["Your Jupyter server is starting again"]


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
