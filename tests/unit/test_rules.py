import pytest

from bailiff.gpus.stacks import is_unjudged
from bailiff.kube.objects import Meta, Node, NodeStatus, Object
from bailiff.policy.model import DEFAULT_MODES, Requests
from tests.support import ROOT
from tests.support.requests import CASES, CORE, GPU, GPUMEM, HAMI, MEMORY, VCORES, VNUMBER, VOLCANO, request
from tests.support.reviews import admit, rules_in
from webhook.facts import Fleet


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_each_request_gets_its_verdict(case):
    _, denial, warnings = admit(case.pod, case.policy)
    assert (rules_in(denial), rules_in(warnings)) == (sorted(case.denied.split()), sorted(case.warned.split()))
    assert case.says in denial + " ".join(warnings)


def test_every_rule_has_a_case_and_a_row_in_the_reference():
    tested = {rule for case in CASES for rule in f"{case.denied} {case.warned}".split()}
    assert tested | {"no-node-fits"} == DEFAULT_MODES.keys()
    page = (ROOT / "docs/rules.md").read_text()
    assert [rule for rule, mode in DEFAULT_MODES.items() if f"| `{rule}` | {mode} |" not in page] == []


def fleet(resources, **labels):
    return Fleet.of([Node(Meta("n", labels=labels), status=NodeStatus(resources, resources))], Requests())


@pytest.mark.parametrize(
    ("nodes", "fits", "too_much"),
    [
        (fleet({GPU: 4}), request({GPU: 4}), request({GPU: 5})),
        (fleet({CORE: 200, MEMORY: 128}), request({CORE: 50, MEMORY: 64}), request({CORE: 50, MEMORY: 65})),
        (fleet({VNUMBER: 20, VCORES: 200}), request({VNUMBER: 2}, **VOLCANO), request({VNUMBER: 3}, **VOLCANO)),
        (
            fleet({GPU: 1}, **{"nvidia.com/gpu.memory": "8000"}),
            request({GPUMEM: 8000}, **HAMI),
            request({GPUMEM: 8001}, **HAMI),
        ),
    ],
)
def test_what_no_present_node_could_hold_is_only_a_warning(nodes, fits, too_much):
    assert rules_in(admit(fits, fleet=nodes)[2]) == []
    admitted, _, warnings = admit(too_much, fleet=nodes)
    assert admitted
    assert rules_in(warnings) == ["no-node-fits"]


def test_a_hami_pod_that_its_webhook_missed_gets_a_warning():
    assert rules_in(admit(request({GPUMEM: 3000}, schedulerName="default-scheduler"))[2]) == ["hami-scheduler"]


def test_further_resources_are_stamped_and_counted():
    policy = "requests: {extraResources: [example.com/npu], maxGpusPerPod: 1}"
    assert (
        admit(request({"example.com/npu": 1}), policy)[0]["metadata"]["annotations"]["gpu-bailiff/idle-timeout"] == "1h"
    )
    assert rules_in(admit(request({"example.com/npu": 2}), policy)[1]) == ["max-gpus"]


def test_a_profile_sets_its_own_rules_and_stamps_its_name():
    policy = """
    profiles:
      - {name: lab, match: {namespaceLabels: {team: lab}}, idle: {timeout: 2h}, requests: {rules: {vcuda-core: off}}}
    """
    lab = {("", "default"): Object(Meta("default", labels={"team": "lab"}))}
    stamps = admit(request({CORE: 150}), policy, namespaces=lab)[0]["metadata"]["annotations"]
    assert (stamps["gpu-bailiff/idle-timeout"], stamps["gpu-bailiff/timeout-from"]) == ("2h", "lab")
    assert admit(request({CORE: 150}), policy)[0] is None


def test_unknown_gpus_are_told_from_known_ones_and_from_other_devices():
    unknown = [
        "aliyun.com/gpu-mem",
        "nvidia.com/TU104GL_Tesla_T4",
        "nvidia.com/GRID_T4-1Q",
        "nvidia.com/a100",
        "nvidia.com/pgpu",
        "gpu.intel.com/i915",
        "koordinator.sh/gpu-core",
    ]
    others = [
        "cpu",
        "nvidia.com/gpu",
        "nvidia.com/mig-1g.10gb",
        "example.com/gpu",
        "nvidia.com/hostdev",
        "nvidia.com/mlnxnics",
        "rdma/gpu_hca",
        "nvidia.com/GH100_H100_NVSWITCH",
        "amd.com/xgmi",
        "nvidia.com/cx7",
        "example.com/gpu-nic0",
    ]
    assert [name for name in unknown + others if is_unjudged(name, ("example.com/gpu",))] == unknown
