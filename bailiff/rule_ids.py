"""The admission rules' stable ids, with their default modes. They live here because the policy names them."""

from bailiff.policy.model import RuleMode

# What is known to fail, or what the admin has forbidden.
_DENIED = """
    idle-timeout keep-until max-gpus mixed-stacks memory-unit memory-above-card init-container scheduler-name
    stale-annotation fraction gpu-memory overcommit-exclusive overcommit-ratio request-above-limit translation-conflict
    vcuda-core vcuda-memory-missing vcuda-core-missing vcuda-core-limit
    volcano-one-container volcano-mode vgpu-number-missing vgpu-cores percentage-range
    hami-node-name hami-privileged kai-value kai-exclusive
"""
# What works, or depends on a version or a setting that we cannot see.
_WARNED = """
    no-node-fits memory-tiny visible-devices replica-count unjudged-gpu
    vcuda-memory-ignored vcuda-core-limit-ignored vcuda-core-limit-low
    vgpu-percentage hami-memory-twice hami-cores hami-version hami-scheduler hami-control-disabled kai-ignored
"""

DEFAULT_MODES: dict[str, RuleMode] = dict.fromkeys(_DENIED.split(), "enforce")
DEFAULT_MODES |= dict.fromkeys(_WARNED.split(), "warn")
