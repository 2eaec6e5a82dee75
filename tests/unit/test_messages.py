"""What people read."""

import pytest
from msgspec.structs import replace

from bailiff.times import parse_instant
from reaper.model.facts import Facts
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
    ],
)
def test_each_case_gets_its_own_words(event, facts, said, unsaid):
    text = "\n".join(compose(event, facts, OWNER, NOW, NOW))
    assert (said in text, unsaid in text) == (True, False), text


def test_a_deadline_on_another_day_has_its_date_in_the_subject():
    subject, _ = compose("warning", replace(LAB, zone="Asia/Tokyo", deadline=NOW + 7200), OWNER, NOW, NOW)
    assert subject.endswith("at 00:47 JST on Sat 16 Jan")


def test_a_name_cannot_start_a_line_of_its_own():
    subject, body = compose("warning", replace(SERVER, title="a\r\n\nKeep it:\u2028x"), OWNER, NOW, NOW)
    assert subject.isprintable()
    assert body.splitlines()[0].startswith(r"Your a\r\n\nKeep it:\u2028x has not used")
