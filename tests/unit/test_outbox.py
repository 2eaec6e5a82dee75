"""What the outbox does with a relay that misbehaves, a tenant who floods it, and a backlog. In virtual time."""

import json
import re
from collections import Counter

import pytest
from prometheus_client import REGISTRY

from bailiff import names
from reaper.model.facts import Facts
from reaper.tell import quota
from reaper.tell.outbox import MAX_NOTICES, Notice, OutboxEntry, Recipient

ANN, TEAM, ADMIN = "ann@example.com", "team@example.com", "admin@example.com"
MAIL = {"format": "email", "urlKey": "smtp", "from": "gpus@example.com"}


def policy(required=False, contacts=None, receivers=(MAIL,), **more):
    """It warns after 5 minutes, and reclaims after 10."""
    idle = {"mode": "enforce", "timeout": "10m", "warnBefore": "5m", "requireNotice": required}
    people = {"contacts": {"domains": ["example.com"]} | (contacts or {}), "notify": receivers}
    return json.dumps({"idle": idle, "portal": {"url": "https://gpus.example.com"}} | people | more)


@pytest.fixture
def start(new_rig):
    def start(*arguments, cards=4, notify="ann", **options):
        rig = new_rig(policy(*arguments, **options), cards=cards).set_credentials({"portal-key": "k" * 32})
        return rig.add("p", kind="Deployment", metadata={"annotations": {names.NOTIFY: notify}}) if notify else rig

    return start


@pytest.fixture
def lost():
    def total():
        return REGISTRY.get_sample_value("gpu_bailiff_notices_total", {"outcome": "dropped"}) or 0

    before = total()
    return lambda: total() - before


def heard(rig, address=ANN):
    return [re.search("Idle|withdrawn|was|$", mail.subject)[0] for mail in rig.inbox.to(address)]


def sent_at(rig, mail):
    return rig.minute_of(mail.message["Date"].datetime.timestamp())


def reclaimed_at(rig, name="p"):
    return dict(rig.events(name)).get("GPUReclaimed")


def test_a_guessed_address_beside_a_named_one_does_not_meet_require_notice(start):
    rig = start(True, notify="").add("p", annotations={names.OWNER: "botocore-session-1"})
    rig.annotate("ml", names.NOTIFY, "team").inbox.refusals[TEAM] = "451 later"
    assert (rig.run(15).condition("p")["reason"], heard(rig, "botocore-session-1@example.com")) == ("NotTold", ["Idle"])
    rig.inbox.refusals.clear()
    assert (rig.run(8).evicted(), heard(rig, TEAM)) == (["p"], ["Idle", "was"])


@pytest.mark.parametrize("answer", ["530 5.7.0 Log in", "554 5.7.1 Access denied", "550 5.4.5 Quota exceeded"])
def test_mail_that_the_relay_refuses_for_its_own_reasons_is_tried_again(start, lost, answer):
    rig = start(contacts={"fallback": [ADMIN]})
    rig.inbox.refusals["*"] = answer
    rig.run(13).inbox.refusals.clear()
    assert (heard(rig.run(2)), heard(rig, ADMIN), lost()) == (["was"], [], 1)


def test_a_rule_against_some_addresses_does_not_keep_mail_from_the_rest(start):
    rig = start(notify=",".join([*"abcdefghi", "ann"]))
    rig.inbox.refusals |= {f"{name}@example.com": "554 5.7.1 Access denied" for name in "abcdefghi"}
    assert heard(rig.run(6)) == ["Idle"]


@pytest.mark.parametrize("seconds", [11, 590])
def test_a_slow_answer_to_data_makes_no_copy_and_holds_up_no_other_mail(start, seconds):
    rig = start(True, notify="ann, team")
    rig.inbox.delays[ANN] = seconds
    assert heard(rig.run(6), TEAM) == ["Idle"]
    assert heard(rig.run(22)) == ["Idle", "was"]


@pytest.mark.parametrize("required", [False, True])
def test_a_relay_that_hangs_up_after_data_gets_three_copies_whoever_leads(start, required):
    rig = start(required)
    rig.inbox.hangs_up = True
    rig.run(6).stop().start().run(20).stop().start().run(25)
    assert max(Counter(mail.message["Message-ID"] for mail in rig.inbox.mails).values()) == 3
    assert heard(rig) == (["Idle"] * 3 if required else ["Idle"] * 2 + ["was"] * 3)
    assert (reclaimed_at(rig) is None) == required


def test_so_does_a_slack_that_never_answers(start):
    rig = start(receivers=[{"format": "slack", "urlKey": "hook", "events": ["reclaim"]}])
    rig.on("receivers/hook", lambda _: rig.loop.create_future(), landed=True, times=100)
    assert len(rig.run(40).notices) == 3


@pytest.mark.parametrize("required", [False, True])
def test_switching_keep_until_on_and_off_is_bounded_and_costs_nobody_their_warning(start, required):
    people = [f"u{n}@example.com" for n in range(10)]
    rig = start(required, notify=",".join(people)).run(6)
    for turn in range(15):
        rig.annotate("p", names.KEEP_UNTIL, "2030-03-17T21:00:00Z").run(0.5).annotate("p", names.KEEP_UNTIL, None)
        rig.run(0.5)
        if turn == 5:
            rig.stop().start()
    assert [len(rig.run(0).inbox.to(address)) for address in people] == [quota.PER_ADDRESS] * 10
    assert (rig.run(40).pods("p") != [], "20 to one address" in rig.said("p", "GPUNotTold")[-1]) == (True, True)
    rig.run(12)
    for address in people:
        assert heard(rig, address)[quota.PER_ADDRESS :] == ["Idle", "was"]
        assert sent_at(rig, rig.inbox.to(address)[-2]) + 5 <= reclaimed_at(rig)


def test_over_the_bound_every_reclaim_is_still_warned_and_told_once(start, monkeypatch, lost):
    monkeypatch.setattr(quota, "PER_ADDRESS", 2)
    rig = start(notify="", cards=5)
    for name in ("a", "b", "c", "other/d"):
        rig.add(name, annotations={names.NOTIFY: "ann"})
    assert (len(rig.run(12).evicted()), "d" in rig.evicted()) == (3, True)
    rig.run(115)
    for name in "abcd":
        warning, reclaim = (mail for mail in rig.inbox.mails if f"Pod {name} " in mail.subject)
        assert sent_at(rig, warning) + 5 <= reclaimed_at(rig, "other/d" if name == "d" else name)
        assert " was " in reclaim.subject
    assert lost() == 0


def test_the_bounds_count_mailboxes_and_whole_namespaces():
    def sent(addresses, namespace="ml", event="warning"):
        count = 0
        for address in addresses:
            notice = Notice(event, Recipient("email smtp", address), Facts("", namespace), 0)
            if quota.room_at(spent, notice) <= 0:
                count += 1
                quota.spend(spent, notice, 0)
        return count

    spent = {}
    assert sent(f"Ann+{n}@example.com" for n in range(99)) == 20
    assert sent([ANN] * 99, event="reclaim") == 10
    assert sent(f"u{n}@example.com" for n in range(999)) == 270
    assert (sent([ANN] * 99, "other"), sent([""] * 999)) == (20, 999)


def test_a_full_entry_gives_up_other_notices_before_that_of_a_reclaim():
    entry, ann = OutboxEntry(0), [Recipient("email smtp", ANN)]
    entry.add_for(ann, "reclaim", Facts(""), 0, "once")
    given_up = entry.add_for(ann * MAX_NOTICES, "finding", Facts(""), 0, "")
    assert ([notice.event for notice in given_up], entry.notices[0].event) == (["finding"], "reclaim")


def test_in_a_backlog_those_due_first_are_told_first_and_lost_warnings_are_counted(start, lost):
    rig = start(notify="", cards=60, safety={"maxReclaimsPerHour": 4})
    for n in range(60):
        rig.add(f"p{n:02}", annotations={names.NOTIFY: f"u{n:02}"})
    rig.inbox.delays["*"] = 9
    rig.run(13)
    warned = [re.search(r"p\d\d", mail.subject)[0] for mail in rig.inbox.mails if "Idle" in mail.subject]
    assert (len(rig.evicted()), set(rig.evicted()) <= set(warned[:8])) == (4, True)
    assert 0 < lost() == 60 - len(warned)


def test_an_urgent_warning_overtakes_a_backlog(start):
    rig = start(notify="", cards=31)
    for n in range(30):
        rig.add(f"p{n}", annotations={names.NOTIFY: f"u{n}"})
    rig.inbox.delays["*"] = 9
    rig.run(5).add("short", annotations={names.NOTIFY: "ann", "gpu-bailiff/idle-timeout": "2m"})
    assert heard(rig.run(2.5)) == ["Idle"]


@pytest.mark.parametrize("required", [False, True])
@pytest.mark.parametrize("before", [{"contacts": {"rehearsal": ADMIN}}, {"receivers": [{"urlKey": "hook"}]}])
def test_whoever_is_first_told_just_before_the_deadline_gets_a_whole_notice(start, required, before):
    both = {"receivers": [MAIL, {"urlKey": "hook"}]}
    rig = start(required, **both | before).run(9.5).set_policy(policy(required, **both)).run(9)
    assert heard(rig) == ["Idle", "was"]
    assert sent_at(rig, rig.inbox.to(ANN)[0]) + 5 <= reclaimed_at(rig)


def test_changing_the_contacts_buys_no_time(start):
    rig = start().run(6)
    for notify in ("", "bob", "", "cy"):
        rig.annotate("p", names.NOTIFY, notify).run(1)
    assert reclaimed_at(rig.run(2)) <= 11.5


@pytest.mark.parametrize("links", [False, True])
def test_a_corrected_address_gets_no_new_link(start, links):
    rig = start(notify="anne", receivers=[MAIL | {"links": links}]).run(7).annotate("p", names.NOTIFY, "ann").run(6)
    assert [bool(mail.link) for mail in rig.inbox.to("anne@example.com")] == [True, False]
    assert [bool(mail.link) for mail in rig.inbox.to(ANN)] == [True, True]
    assert rig.inbox.to("anne@example.com")[1].subject.startswith("The Deployment p was")
