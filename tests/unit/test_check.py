import json
import re

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from bailiff.policy.parse import parse_policy
from bailiff.yamlfile import FileError
from bailiffctl.check.documents import files_in, objects_in, without_schemas
from bailiffctl.check.verdicts import Checker
from tests.support import ROOT, cli
from tests.support.requests import CASES
from webhook.facts import Cluster

BAD = """\
# a comment
---
---
apiVersion: v1
kind: Pod
metadata:
  name: bad
  annotations:
    tencent.com/vcuda-core-limit: 50
spec:
  containers:
    - &base
      name: fine
      image: x
      command: [sleep, 10]
    - <<: *base
      name: train
      command: []
      resources:
        limits:
          tencent.com/vcuda-core: 150
"""
EXPECTED = [(9, "unquoted-value"), (15, "unquoted-value"), (21, "vcuda-core"), (9, "vcuda-core-limit-ignored")]
CUSTOM = """\
kind: PyTorchJob
spec: {pytorchReplicaSpecs: {Worker: {template: {spec: {containers: [
  {name: a, resources: {limits: {nvidia.com/gpu: 0.5}}}]}}}}}
---
kind: RayCluster
spec: {workerGroupSpecs: [{template: {spec: {containers: [
  {name: a, resources: {limits: {tencent.com/vcuda-core: 150}}}]}}}]}
---
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
spec: {tasks: [{template: {spec: {containers: [{name: a, resources: {limits: {volcano.sh/gpu-memory: 10Gi}}}]}}}]}
"""


def remarks(content, policy=""):
    checker = Checker(Cluster(parse_policy(policy)), "default", 1.9e9)
    return [remark for item in objects_in(content) for remark in checker.check("f", item)]


def findings(content):
    return [(remark.line, remark.rule) for remark in remarks(content) if remark.rule]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_it_gives_the_webhooks_verdict(case):
    found = remarks(yaml.safe_dump(case.pod).encode(), case.policy)
    for severity, rules in (("denied", case.denied), ("warning", case.warned)):
        assert {remark.rule for remark in found if remark.severity == severity} == set(rules.split())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_findings_name_their_line_however_the_file_was_saved(encoding, newline):
    assert findings(BAD.replace("\n", newline).encode(encoding)) == EXPECTED


def test_json_lists_are_opened():
    listed = {"kind": "List", "items": [document for document in yaml.safe_load_all(BAD) if document]}
    listed["items"][0]["metadata"]["annotations"]["note"] = "\N{ROCKET}"
    assert [rule for _, rule in findings(json.dumps(listed, indent="\t").encode())] == [rule for _, rule in EXPECTED]


def test_templates_inside_custom_resources_are_found():
    assert findings(CUSTOM.encode()) == [(3, "fraction"), (7, "vcuda-core"), (11, "memory-unit")]


@pytest.mark.parametrize("example", sorted((ROOT / "examples").glob("*.yaml")), ids=lambda path: path.stem)
def test_each_example_is_clean(example):
    sharing = re.search(r"requests\.sharing: (\S+)", example.read_text())[1]
    assert {remark.severity for remark in remarks(example.read_bytes(), f"requests: {{sharing: {sharing}}}")} <= {
        "note"
    }


def test_the_command_reads_folders_and_stdin_and_sets_its_exit_code(tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/bad.yml").write_text(BAD)
    (tmp_path / "values.yaml").write_text("replicas: 2")
    result = cli("check", tmp_path)
    assert result.returncode == 1
    assert f'{tmp_path}/sub/bad.yml:21: Pod/bad: container "train": tencent.com/vcuda-core is 150' in result.stdout

    (tmp_path / "policy").write_text("requests: {sharing: vcuda}")
    result = cli(
        "check", "--policy", tmp_path / "policy", "-", "-o", "json", stdin=(ROOT / "examples/portable.yaml").read_text()
    )
    assert (result.returncode, json.loads(result.stdout)["allowed"]) == (0, True)
    assert "tencent.com/vcuda-core: 30" in result.stdout


def test_a_broken_file_is_named_and_the_others_are_still_checked(tmp_path):
    broken = {
        "indent.yaml": (b"kind: Pod\nspec:\n  a: 1\n b: 2\n", ":4: not valid YAML"),
        "quantity.yaml": (BAD.replace("150", "8GB").encode(), ':21: tencent.com/vcuda-core: "8GB" is not a quantity'),
        "latin.yaml": (b"kind: caf\xe9\n", ": not UTF-8"),
        "alert.yaml": (b"kind: Rule\ntext: '{{ $value }}'\n a: 1\n", ":3: not valid YAML"),
        "large.yaml": (b"#" * 17_000_000, ": larger than 16 MiB"),
    }
    for name, (content, _) in broken.items():
        (tmp_path / name).write_bytes(content)
    result = cli("check", tmp_path, tmp_path / "absent.yaml", ROOT / "examples/nvidia.yaml")
    assert result.returncode == 2
    assert [name for name, (_, message) in broken.items() if name + message not in result.stdout] == []
    assert "absent.yaml: No such file" in result.stdout
    assert "Checked 1 GPU pod template" in result.stdout


def test_a_fault_in_a_policy_manifest_names_the_files_own_line(tmp_path):
    text = (ROOT / "k8s/policy.yaml").read_text().replace("warnBefore:", "warnBefor:")
    (tmp_path / "p.yaml").write_text(text)
    line = text[: text.index("warnBefor")].count("\n") + 1
    result = cli("check", "--policy", tmp_path / "p.yaml")
    assert result.returncode == 2
    assert f'p.yaml:{line}: unknown key "warnBefor"' in result.stderr


@pytest.mark.parametrize(
    ("manifest", "cause"),
    [
        ("kind: configmap\ndata: {policy.yaml: 'mode: observe'}", 'the kind is "configmap", not "ConfigMap"'),
        ("kind: ConfigMap\nmetadata: {name: policy}", "this ConfigMap has no data"),
    ],
)
def test_a_manifest_without_a_policy_says_why(tmp_path, manifest, cause):
    (tmp_path / "p.yaml").write_text(f"apiVersion: v1\n{manifest}\n")
    result = cli("check", "--policy", tmp_path / "p.yaml")
    assert result.returncode == 2
    assert f"p.yaml:2: no policy in this manifest: {cause}" in result.stderr


@given(st.integers(0, len(BAD + CUSTOM)), st.integers(0, 12), st.text(" \n:-[]{}&*!|>'\"#,<0.9e~_", max_size=5))
def test_no_damage_to_a_manifest_causes_anything_but_a_message(start, length, noise):
    text = f"{BAD}---\n{CUSTOM}"
    try:
        assert all(remark.line for remark in remarks((text[:start] + noise + text[start + length :]).encode()))
    except FileError as error:
        assert error.cause


AMBIGUOUS = """\
kind: ConfigMap
metadata:
  annotations: &m {a: "1", b: "1"}
  labels: &m {a: "2", c: "2"}
data:
  a: own
  z: first
  z: last
  <<: [*m, {c: second, d: "4"}]
  d: own
"""


def test_repeated_keys_and_anchors_are_read_as_kubectl_does_but_not_in_a_policy():
    lines = []
    (item,) = objects_in(AMBIGUOUS.encode(), lambda line, _: lines.append(line))
    assert item["data"] == {"a": "2", "c": "2", "d": "own", "z": "last"}  # from `kubectl label --local`
    assert lines == [4, 8, 9]
    for policy in ("idle: {timeout: 1h, timeout: 2h}", "idle: {timeout: &t 1h, maxTimeout: &t 2h}"):
        with pytest.raises(FileError, match=r"already on line|defined again"):
            parse_policy(policy)


OPERATORS = """\
kind: InferenceService
spec:
  predictor:
    containers: [{name: agent}]
    model:
      resources: {limits: {nvidia.com/gpu: 0.5}}
---
kind: NIMService
spec:
  schedulerName: other
  annotations: {gpu-bailiff/idle-timeout: soon}
  resources: {limits: {volcano.sh/gpu-number: 1}}
---
kind: Workflow
spec:
  templates:
    - container: {resources: {requests: {tencent.com/vcuda-core: 150}}}
    - container: {resources: {limits: {nvidia.com/gpu: "{{inputs.parameters.gpus}}"}}}
    - container: {resources: {limits: {cpu: 1}}}
"""


def test_a_request_outside_any_pod_template_is_checked():
    found = [remark for remark in remarks(OPERATORS.encode()) if remark.severity != "note"]
    assert [(remark.line, remark.rule) for remark in found] == [
        (6, "fraction"),
        (10, "scheduler-name"),
        (11, "idle-timeout"),
        (17, "vcuda-core"),
        (18, ""),
    ]
    assert found[0].message.startswith("spec.predictor.model.resources: nvidia.com/gpu is 0.5")
    assert "filled in later" in found[-1].message


UNKNOWN = """\
kind: Pod
spec: {containers: [{name: a, resources: {limits: {aliyun.com/gpu-mem: 4}}}]}
---
apiVersion: kubevirt.io/v1
kind: VirtualMachineInstance
spec: {domain: {devices: {gpus: [{name: a, deviceName: nvidia.com/TU104GL_Tesla_T4}]}}}
"""


def test_gpus_of_unknown_stacks_are_named_and_never_denied_as_the_webhook_does_not_see_them():
    found = remarks(UNKNOWN.encode(), "requests: {rules: {unjudged-gpu: enforce}}")
    assert [(r.line, r.severity, r.rule) for r in found] == [
        (2, "warning", "unjudged-gpu"),
        (6, "warning", "unjudged-gpu"),
    ]
    assert remarks(UNKNOWN.encode(), "requests: {rules: {unjudged-gpu: off}}") == []


def test_a_definition_is_not_parsed_and_later_lines_keep_their_numbers():
    definition = "apiVersion: v1\nkind: CustomResourceDefinition\nspec:\n  schema: large\n"
    content = f"{definition}---\n{BAD}---\n{definition}".encode()
    assert b"schema" not in without_schemas(content)
    assert findings(without_schemas(content)) == findings(content) == [(line + 5, rule) for line, rule in EXPECTED]


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@pytest.mark.parametrize("glob", ["old", "a/old", "./a/old/", "a/old/*", "*/old/**", "x.*", "{top}/a"])
def test_files_are_excluded_by_name_or_path(tmp_path, glob):
    write(tmp_path, {"a/old/x.yaml": "", "b/older.yaml": "", ".git/y.yaml": ""})
    assert files_in(tmp_path, [glob.format(top=tmp_path)]) == [tmp_path / "b/older.yaml"]


def test_in_a_repository_templates_are_counted_and_what_works_only_gets_warnings(tmp_path):
    files = {
        "chart/Chart.yaml": "name: chart",
        "chart/templates/valid.yaml": BAD.replace("150", '"{{ .Values.cores }}"'),
        "other/pod.yaml": "kind: Pod\nname: {{ .Name }}\n",
        "data.json": "not even JSON: [",
        "old/bad.yaml": BAD,
        "twice.yaml": AMBIGUOUS,
        "policy": "profiles: [{name: all}, {name: jobs, match: {kinds: [Job]}}]",
    }
    write(tmp_path, files)
    result = cli("check", tmp_path, "--exclude", "old", "--policy", tmp_path / "policy")
    assert result.returncode == 0
    assert "Skipped 2 unrendered templates." in result.stdout
    assert 'profile "jobs" never applies' in result.stdout
    assert "0 denials, 4 warnings, 0 errors" in result.stdout
    assert "pod.yaml:2: a key must be plain text" in cli("check", tmp_path / "other/pod.yaml").stdout
