"""What came of a reclaim, by the stored state and the pods' condition."""

import pytest

from bailiff import names

POLICY = "idle: {mode: enforce, timeout: 10m, startupGrace: 0s}"
RELEASE = "PATCH .*/deployments/lab$"


@pytest.fixture
def rig(new_rig):
    return new_rig(POLICY).add("lab", kind="Deployment")


def until_released(rig):
    return rig.run_until(lambda: rig.get("lab")["spec"].get("replicas") == 0, 30)


def scale_up(rig, by):
    return rig.edit("lab", {"spec": {"replicas": 1}}, by)


def assert_has_a_fresh_clock(rig):
    warnings = rig.reasons("lab").count("GPUIdle")
    assert (rig.run(3).reasons("lab").count("GPUIdle"), len(rig.pods("lab"))) == (warnings, 1)
    assert rig.run(4).reasons("lab").count("GPUIdle") == warnings + 1


def test_it_is_freed_once_its_pods_have_gone(rig):
    assert (until_released(rig).outcomes(), rig.run(0.5).outcomes()) == (["pending"], ["freed"])


def test_pods_that_stay_are_waited_for_and_then_reported(new_rig):
    rig = new_rig(POLICY).add("lab", kind="Deployment").run(1)
    rig.controllers.follows_owners = False
    assert until_released(rig).run(5).outcomes() == ["pending"]
    assert (rig.run(1.5).outcomes(), rig.condition("lab")["reason"]) == (["stuck"], "NotFreed")
    assert rig.run(30).reasons("lab") == ["GPUIdle", "GPUReclaimed", "GPUNotFreed"]


@pytest.mark.parametrize(
    ("manager", "minutes", "outcome"),
    [
        ("kubectl-edit", 0.5, "restored"),
        ("a-script", 13, "restored"),
        ("a-script", 0.5, "undone"),
        ("flux", 13, "undone"),
    ],
)
def test_who_brought_it_back_and_how_soon_tells_a_person_from_a_controller(rig, manager, minutes, outcome):
    scale_up(until_released(rig).run(minutes), manager)
    assert rig.run(1).outcomes() == [outcome]
    assert_has_a_fresh_clock(rig)


def test_it_is_undone_also_if_its_pod_never_went(rig):
    rig.on(RELEASE, lambda _: rig.loop.call_later(0.01, scale_up, rig, "flux"), landed=True)
    pods = rig.pods("lab")[0]["metadata"]["uid"]
    assert (rig.run(11.5).outcomes(), rig.pods("lab")[0]["metadata"]["uid"]) == (["undone"], pods)


def test_a_restore_removes_the_record(rig):
    scale_up(until_released(rig).run(1).annotate("lab", names.RECLAIMED, None), "gpu-bailiff")
    assert rig.run(1).outcomes() == ["restored"]
    assert_has_a_fresh_clock(rig)


@pytest.mark.parametrize(("hours_between", "reason"), [(0, "BackedOff"), (25, "Warned")])
def test_a_controller_that_undoes_two_reclaims_in_a_day_is_left_alone(rig, hours_between, reason):
    scale_up(until_released(rig), "flux").run(1).stop().run(60 * hours_between).start()
    scale_up(until_released(rig), "flux").run(8)
    assert (rig.outcomes(), rig.condition("lab")["reason"]) == (["undone", "undone"], reason)


@pytest.mark.parametrize("has_an_old_record", [False, True])
def test_a_reaper_killed_before_its_write_has_made_no_reclaim(rig, has_an_old_record):
    if has_an_old_record:
        scale_up(until_released(rig).run(1), "kubectl").run(1)
    kill = rig.kill_at(RELEASE)
    rig.run_until(lambda: not kill.times, 30).run(2)
    assert (rig.outcomes()[-1], rig.reasons("lab").count("GPUReclaimed")) == ("failed", has_an_old_record)
    assert_has_a_fresh_clock(rig)
