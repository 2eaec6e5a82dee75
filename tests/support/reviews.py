"""Calls the webhook's code as the API server would, with no server."""

import base64
import json
import re
import time

import jsonpatch

from bailiff.policy.parse import parse_policy
from webhook.facts import Cluster
from webhook.review import answer


def review(item, old=None, username="alice"):
    request = {
        "uid": "1",
        "kind": {"kind": item["kind"]},
        "operation": "UPDATE" if old else "CREATE",
        "namespace": item["metadata"].get("namespace", "default"),
        "userInfo": {"username": username},
        "object": item,
        "oldObject": old,
    }
    return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}


def call(hook, item, policy="", old=None, username="alice", **facts):
    """The response, and the object with its patch applied."""
    body = json.dumps(review(item, old, username)).encode()
    response = json.loads(answer(hook, body, Cluster(parse_policy(policy), **facts), time.time()))["response"]
    return response, jsonpatch.apply_patch(item, json.loads(base64.b64decode(response.get("patch", "W10="))))


def admit(item, policy="", old=None, username="alice", **facts):
    """The admitted object or None, the denial, and the warnings."""
    warnings = []
    for hook in ("mutate", "validate"):
        response, item = call(hook, item, policy, old, username, **facts)
        warnings += response.get("warnings", [])
        if not response["allowed"]:
            return None, response["status"]["message"], warnings
    return item, "", warnings


def rules_in(text):
    return sorted(set(re.findall(r"\[([a-z-]+)\]", str(text))))
