"""The admission rules' stable ids, with their default modes. They live here because the policy names them."""

from bailiff.gpus.stacks import STACKS
from bailiff.policy.model import RuleMode

# What is known to fail, or what the admin has forbidden.
_DENIED = """
    idle-timeout keep-until max-gpus mixed-stacks memory-unit memory-above-card init-container scheduler-name
    stale-annotation fraction gpu-memory overcommit-exclusive overcommit-ratio request-above-limit translation-conflict
    percentage-range
"""
# What works, or depends on a version or a setting that we cannot see.
_WARNED = "no-node-fits memory-tiny unjudged-gpu"

_BY_MODE: dict[RuleMode, list[str]] = {
    "enforce": [_DENIED, *(row.rules.denied for row in STACKS.values())],
    "warn": [_WARNED, *(row.rules.warned for row in STACKS.values())],
}
DEFAULT_MODES = {rule: mode for mode, lists in _BY_MODE.items() for rule in " ".join(lists).split()}
