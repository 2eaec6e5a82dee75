"""What people read."""

import re

import pytest
from msgspec.structs import replace

from bailiff.times import parse_instant
from reaper.model.facts import Facts
from reaper.model.reasons import Reason
from reaper.tell.messages import Reader, compose

NOW = parse_instant("2027-01-15T13:47:10Z")
LINK = "https://gpus.example.com/w/token"
OWNER = Reader("its owner", own=True)
LAB = Facts(
    "",
    namespace="vision",
    title="Deployment lab",
    zone="Europe/Berlin",
    gpus=2,
    idle_since=NOW - 2700,
    timeout="1h",
    deadline=NOW + 900,
    period=900,
    verb="release",
    outcome="scaled to 0",
    reversible=True,
    extend="kubectl bailiff extend -n vision deployment/lab 4h",
    restore="kubectl bailiff restore -n vision deployment/lab",
)
SERVER = replace(LAB, title="Jupyter server", gpus=1, verb="stop", outcome="stopped", restore="")
JOB = replace(LAB, title="Job train", verb="end", outcome="ended as failed", reversible=False, restore="")


def test_a_warning_in_full():
    assert compose("warning", LAB, OWNER._replace(link=LINK), NOW, NOW) == (
        "Idle GPUs: your Deployment lab will be scaled to 0 at 15:02 CET",
        "Your Deployment lab in namespace vision has not used its 2 GPUs since 14:02 CET on Fri 15 Jan.\n\n"
        "It will be scaled to 0 at 15:02 CET on Fri 15 Jan (in 15 minutes). "
        "Whatever is in memory, or on disk outside a persistent volume, will be lost. It can be restored.\n\n"
        f"Keep it, or free the GPUs now:\n{LINK}\n\n"
        "Any work on the GPUs before then keeps it too.\n\n"
        "-- \ngpu-bailiff frees idle GPUs for others. You get this as the workload's owner.",
    )


@pytest.mark.parametrize(
    ("event", "facts", "said", "unsaid"),
    [
        ("warning", LAB, LAB.extend, "undone"),
        ("warning", SERVER, "Variables in memory", "kubectl"),
        ("warning", JOB, "cannot be undone: it will not resume", "restored"),
        ("warning", replace(LAB, if_needed=True), "as soon as somebody else needs the GPUs", "scaled to 0 at"),
        ("warning", replace(LAB, last_call=True, period=120, deadline=NOW + 120), "Last call: ", "as soon as"),
        ("reclaim", LAB, LAB.restore, "undone"),
        ("reclaim", SERVER, '"Start My Server"', "kubectl"),
        ("reclaim", JOB, "cannot be undone", "get it back"),
        ("reclaim", replace(LAB, waived=True), '"Free it now"', "limit"),
        ("reclaim", replace(LAB, comes_back=True), "starts again by itself", "undone"),
        ("warning", SERVER, "files outside a persistent volume", "undone"),
        ("warning", replace(LAB, comes_back=True), "starts again by itself", "undone"),
        ("reclaim", replace(LAB, timeout="6m40s"), "the limit is 6 minutes 40 seconds.", "6m40s"),
        ("reclaim", replace(JOB, gpus_left=1), "keeps 1 GPU until a new warning", "Your Job train was"),
        ("restore", replace(LAB, blocked="its quota is full"), "cannot start yet: its quota is full", "starting again"),
        ("withdrawal", replace(LAB, reason=Reason.IDLE), "now has until 15:02 CET", "cannot tell"),
        ("withdrawal", replace(LAB, reason=Reason.FROZEN), "cannot tell", "has until"),
        ("withdrawal", replace(LAB, reason=Reason.PAUSED), "admin has paused", "has until"),
        ("withdrawal", replace(LAB, text="safety.paused is set"), "keeps its GPUs.\n", "paused"),
        ("finding", replace(LAB, text="Pod llama-7d did no work for 1h30m."), "7d did no work for 1 hour 30", "30m"),
        ("finding", replace(LAB, headline="UnusedCards"), "Advice about the GPUs", "UnusedCards"),
        ("finding", replace(LAB, headline="NeverReclaimed", text="idle.keepLimit"), "a long time", "keepLimit"),
    ],
)
def test_each_case_gets_its_own_words(event, facts, said, unsaid):
    text = "\n".join(compose(event, facts, OWNER, NOW, NOW))
    assert (said in text, unsaid in text) == (True, False), text


@pytest.mark.parametrize("link", ["", LINK])
def test_a_warning_offers_no_keep_once_the_limit_is_used_up(link):
    _, body = compose("warning", replace(LAB, keep_spent=True), OWNER._replace(link=link), NOW, NOW)
    assert "as long as is allowed" in body and link in body and "keep it" not in body.lower()


@pytest.mark.parametrize("reason", Reason)
def test_a_withdrawal_says_why_without_a_policy_key_or_a_reason_code(reason):
    facts = replace(LAB, reason=reason, text=f"safety.paused is set ({reason}) for 6m40s")
    _, body = compose("withdrawal", facts, OWNER, NOW, NOW)
    assert not re.search(rf"\w\.\w|6m40s|\({reason}|keeps its GPUs\.\n", body), body


def test_a_deadline_on_another_day_has_its_date_in_the_subject():
    subject, _ = compose("warning", replace(LAB, zone="Asia/Tokyo", deadline=NOW + 7200), OWNER, NOW, NOW)
    assert subject.endswith("at 00:47 JST on Sat 16 Jan")


def test_a_name_cannot_start_a_line_of_its_own():
    subject, body = compose("warning", replace(SERVER, title="a\r\n\nKeep it:\u2028x"), OWNER, NOW, NOW)
    assert subject.isprintable()
    assert body.splitlines()[0].startswith(r"Your a\r\n\nKeep it:\u2028x has not used")
