import copy

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bailiff.quantities import parse_quantity
from bailiffctl.sandbox.manifests import workload
from tests.support.requests import BURST, CARD, CORE, GPU, HALF, MEMORY, TRANSLATIONS, request
from tests.support.reviews import admit, call, rules_in
from tests.support.strategies import SHARING, portable_pods


def limits(pod):
    return {k: parse_quantity(v) for k, v in pod["spec"]["containers"][0]["resources"].get("limits", {}).items()}


@pytest.mark.parametrize(("section", "pod", "expected", "annotations", "scheduler"), TRANSLATIONS)
def test_a_request_is_written_in_the_stacks_own_terms(section, pod, expected, annotations, scheduler):
    admitted, denial, warnings = admit(pod, f"requests: {{{section}}}")
    assert denial == ""
    assert limits(admitted) == expected
    assert annotations.items() <= admitted["metadata"]["annotations"].items()
    assert admitted["spec"].get("schedulerName") == scheduler
    assert "became" in warnings[0]


@pytest.mark.parametrize(
    ("sharing", "truth"), [("hami", "capped at its request"), ("kai", "nothing caps"), ("vcuda", "burst to 90%")]
)
def test_the_warning_says_what_happens_to_the_limit(sharing, truth):
    assert truth in " ".join(admit(BURST, f"requests: {{sharing: {sharing}, {CARD}}}")[2])


def test_a_share_of_an_unknown_card_says_what_is_missing():
    denial = admit(HALF, "requests: {sharing: vcuda}")[1]
    assert rules_in(denial) == ["fraction"]
    assert "cardMemory" in denial


@pytest.mark.parametrize("kind", ["Deployment", "Job"])
def test_the_same_request_keeps_its_translation_when_the_cards_change(kind):
    stored = admit(workload(kind, HALF), f"requests: {{sharing: vcuda, {CARD}}}")[0]
    resent = copy.deepcopy(stored)
    resent["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"][GPU] = "500m"
    assert admit(resent, "requests: {sharing: vcuda, cardMemory: 80Gi}", old=stored)[0] == stored
    on_another_stack = admit(resent, "requests: {sharing: hami}", old=stored)[0]
    assert (on_another_stack == stored) == (kind == "Job")


def test_editing_the_translation_itself_makes_it_the_users():
    policy = f"requests: {{sharing: vcuda, {CARD}}}"
    stored = admit(workload("Deployment", HALF), policy)[0]
    edited = copy.deepcopy(stored)
    edited["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"][CORE] = "60"
    template = admit(edited, policy, old=stored)[0]["spec"]["template"]
    assert limits(template) == {CORE: 60, MEMORY: 32}
    assert "gpu-bailiff/translated" not in template["metadata"]["annotations"]


def test_a_forged_record_cannot_get_a_request_past_the_rules():
    forged = '{"version":1,"sharing":"none","asked":{},"made":{"main limits tencent.com/vcuda-core":"150"}}'
    assert rules_in(admit(request({CORE: 150}, {"gpu-bailiff/translated": forged}))[1]) == ["vcuda-core"]


def without_gpu_fields(pod):
    pod = copy.deepcopy(pod)
    notes = pod["metadata"].pop("annotations", {})
    pod["spec"].pop("schedulerName", None)
    for container in pod["spec"]["containers"]:
        amounts = container.pop("resources", {})
        container["kept"] = {(side, k): v for side in amounts for k, v in amounts[side].items() if "/" not in k}
    return pod, {key: value for key, value in notes.items() if key.startswith("user")}


@given(portable_pods(), SHARING, st.sampled_from(["Pod", "Deployment", "CronJob"]))
def test_mutation_is_idempotent_loses_nothing_and_passes_validation(pod, sharing, kind):
    policy = f"requests: {{sharing: {sharing}, cardMemory: 80Gi}}"
    item = pod if kind == "Pod" else workload(kind, pod)
    response, once = call("mutate", item, policy)
    if not response["allowed"]:
        assert rules_in(response["status"]["message"])
        return
    assert "patch" not in call("mutate", once, policy)[0]
    assert "patch" not in call("mutate", once, policy, old=once)[0]
    assert call("validate", once, policy)[0]["allowed"]
    if kind == "Pod":
        assert without_gpu_fields(once) == without_gpu_fields(pod)
