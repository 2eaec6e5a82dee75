import json
import re

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from bailiff.policy.parse import parse_policy
from bailiff.yamlfile import FileError
from bailiffctl.offline.documents import objects_in
from bailiffctl.offline.verdicts import Checker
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
        "helm.yaml": (b"kind: Pod\nname: {{ .Values.x }}\n", ":2: a key must be plain text"),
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


@given(st.integers(0, len(BAD + CUSTOM)), st.integers(0, 12), st.text(" \n:-[]{}&*!|>'\"#,<0.9e~_", max_size=5))
def test_no_damage_to_a_manifest_causes_anything_but_a_message(start, length, noise):
    text = f"{BAD}---\n{CUSTOM}"
    try:
        assert all(remark.line for remark in remarks((text[:start] + noise + text[start + length :]).encode()))
    except FileError as error:
        assert error.cause
