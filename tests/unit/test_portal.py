import asyncio
from zoneinfo import ZoneInfo

import pytest

from bailiff import names
from bailiff.kube.objects import Condition, Meta, OwnerReference, Pod, PodSpec, PodStatus, Unstructured
from bailiff.policy.environment import policy_from
from bailiff.policy.model import Policy
from bailiff.times import DAY, HOUR, MINUTE, NEVER, format_instant, parse_instant
from bailiffctl.sandbox.processes import free_port
from portal import offers, restores, server
from portal.app import portal_app
from portal.page import Times, page_for
from portal.situation import Found, Restorable, Running
from reaper.client import free
from reaper.client.view import standing_from
from reaper.decide.state import Terms, Verdict
from reaper.decide.transition import terms_of
from reaper.model.chains import Link, pod_link
from reaper.model.holders import NO_GPUS, Holder, demand_on
from reaper.model.kinds import known_kinds
from reaper.model.reasons import Reason
from reaper.model.workloads import group
from reaper.store.requests import VALID_FOR, RestoreRequest
from reaper.tell import conditions, links
from reaper.tell.conditions import IdleCondition

NOW = parse_instant("2030-03-30T22:30:00Z")
KEY = "a key for the tests alone"
CLAIM = links.Claim("batch/v1", "Job", "vision", "train", "Job", int(NOW))


def workload(idle, status=None, cron_annotations=None):
    """A Job of a CronJob, with one pod."""
    policy = policy_from({names.POLICY_KEY: f"idle: {{{idle}}}"}, {})
    meta = Meta("pod", "vision", "pod", owner_references=(OwnerReference(uid="Job", controller=True),))
    pod = Pod(meta, PodSpec(node_name="a"), status or PodStatus())
    job, cron = (
        Link(
            known_kinds()["batch", kind], Unstructured(Meta("train", "vision", kind, annotations=own), "batch/v1", kind)
        )
        for kind, own in (("Job", {}), ("CronJob", cron_annotations or {}))
    )
    holder = Holder(pod, NO_GPUS, demand_on(NO_GPUS, pod, policy.requests))
    return group([(holder, (pod_link(meta), job, cron))], policy, {})[0]


def standing(idle="mode: enforce", reason=Reason.IDLE, *, knows_policy=True, cron_annotations=None, **facts):
    """With the condition that the reaper's own code writes."""
    judged = workload(idle)
    posted = IdleCondition(reason, "", NOW - 600, NOW + 600, plan=terms_of(judged))._replace(**facts)
    verdict = Verdict(reason, idle_since=posted.since, deadline=posted.deadline)
    written = conditions.render(posted, judged, judged.members[0], verdict, [], NOW)
    status = PodStatus(conditions=(Condition(written["type"], written["status"], reason, written["message"]),))
    return standing_from(workload(idle if knows_policy else "", status, cron_annotations), knows_policy=knows_policy)


@pytest.mark.parametrize("knows_policy", [True, False])
@pytest.mark.parametrize(("action", "verb"), [("release", "release"), ("fail", "end"), ("delete", "delete")])
def test_what_a_release_would_do_is_known_with_or_without_the_policy(action, verb, knows_policy):
    found = standing(f"mode: enforce, action: {action}", knows_policy=knows_policy)
    assert (found.method.verb, free.is_final(found), free.objection(found, NOW)) == (verb, verb != "release", "")
    assert "only observes" in free.objection(standing(f"action: {action}", knows_policy=knows_policy), NOW)


def test_a_release_counts_as_final_where_nothing_says_what_it_does():
    assert free.is_final(standing(reason=Reason.NO_TIMEOUT, deadline=None, plan=Terms(""), knows_policy=False))


@pytest.mark.parametrize("reason", Reason)
def test_every_reason_has_a_page_and_only_idle_ones_offer_to_free(reason):
    found = standing(reason=reason)
    page = page_for(Found(CLAIM, Running(found.workload.top, found), None, NOW), [], "UTC")
    idle = "Idle Warned NotTold NoTimeout NotContended DisruptionBudget ReclaimBudget Refused HubUnavailable"
    assert bool(page.release) == (reason in idle.split())
    assert "may be out of date" in page.lines[-1]


def test_a_keep_shows_until_the_warning_that_it_is_running_out():
    def headline(deadline):
        found = standing(reason=Reason.WARNED, terms=Terms("release"), deadline=deadline)
        return page_for(Found(CLAIM, Running(found.workload.top, found, NOW + 900), None, NOW), [], "UTC").headline

    assert headline(NOW + 60).startswith("Kept until")
    assert headline(NOW + 900) == "Its GPUs will be taken back in 15 minutes"


def test_the_page_offers_no_more_than_the_keep_limit_leaves_and_says_why():
    def page(left):
        found = standing(keep_limit=NOW + left)
        return page_for(Found(CLAIM, Running(found.workload.top, found), None, NOW), [], "UTC")

    assert [choice.value for choice in page(2 * HOUR).choices] == ["1h", "2h"]
    assert "can be kept only until 00:30" in page(2 * HOUR).lines[-1]
    assert page(-60).choices == ()


def test_a_restore_that_was_refused_says_so_until_it_is_asked_again():
    def headline(asked_at):
        found = Found(CLAIM, Restorable(NOW - HOUR, "suspended", asked_at), None, NOW)
        return page_for(found, [(NOW - 10, "Restore refused")], "UTC").headline

    assert (headline(NOW - 20), headline(NOW - 5)) == ("It could not be restored", "Restoring it")


def test_signs_of_life_or_a_keep_on_an_owner_above_rule_a_release_out():
    alive = standing(reason=Reason.WARNED, terms=Terms("release"), calm_since=NEVER)
    assert "signs of life" in free.objection(alive, NOW)
    for until, objects in ((format_instant(NOW + 1), True), ("soon", True), (format_instant(NOW), False)):
        assert ("CronJob/train" in free.objection(standing(cron_annotations={names.KEEP_UNTIL: until}), NOW)) == objects


@pytest.mark.parametrize(
    ("idle", "left", "expected"),
    [
        ("timeout: 1h, maxTimeout: 24h", 600, [HOUR, 4 * HOUR, DAY]),
        ("timeout: 1h, maxTimeout: never", 600, [HOUR, 4 * HOUR, DAY, 7 * DAY]),
        ("timeout: 1h, maxTimeout: 24h", 5 * HOUR, [DAY]),
        ("timeout: 5m, warnBefore: 1m, maxTimeout: 30m", 60, [20 * MINUTE, 30 * MINUTE]),
    ],
)
def test_the_durations_on_offer_gain_time_and_stay_within_the_ceiling(idle, left, expected):
    assert offers.durations(standing(idle, deadline=NOW + left), 0, NOW) == expected


def test_times_follow_the_zone_across_midnight_and_a_change_of_clocks():
    times = Times(ZoneInfo("Europe/Berlin"), NOW)
    said = [" ".join(times.full(NOW + later).split()) for later in (0, HOUR, 4 * HOUR, 2 * DAY)]
    assert said == ["23:30 CET today", "00:30 CET tomorrow", "04:30 CEST tomorrow", "00:30 CEST on Tue 2 Apr"]


def test_a_new_request_pushes_out_the_expired_and_then_the_oldest():
    def request(uid, age):
        return RestoreRequest(1, NOW - age, "v1", "Pod", "vision", "pod", uid, NOW - DAY)

    data = {str(age): request(str(age), age).encode() for age in (*range(restores.MAX_REQUESTS), VALID_FOR)}
    changes = restores.changes(data, request("new", 0))
    assert changes == {str(restores.MAX_REQUESTS - 1): None, str(VALID_FOR): None, "new": request("new", 0).encode()}


def test_a_client_that_stops_short_is_dropped(monkeypatch):
    monkeypatch.setattr(server, "SECONDS_TO_ASK", 0.2)
    port, path = free_port(), links.link_to("", CLAIM, KEY)
    unfinished = ["", "GET / HTTP/1.1\r\nHost:", f"POST {path} HTTP/1.1\r\nHost: a\r\nContent-Length: 11\r\n\r\naction"]

    async def answer_to(text):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(text.encode())
        try:
            return await reader.read()
        finally:
            writer.close()

    async def run():
        running = server.server_for(portal_app(None, Policy, lambda: KEY), "127.0.0.1", port)
        serving = asyncio.create_task(running.serve())
        async with asyncio.timeout(30):
            while not running.started:
                await asyncio.sleep(0.01)
            assert await asyncio.gather(*map(answer_to, unfinished)) == [b""] * 3
            assert (await answer_to("GET / HTTP/1.1\r\nHost: a\r\n\r\n")).startswith(b"HTTP/1.1 404")
        running.should_exit = True
        await serving

    asyncio.run(run())
