"""Tencent vcuda (gpu-manager)."""

import re
from collections.abc import Iterator

from bailiff.gpus.stacks import VCUDA_CORE, VCUDA_CORE_LIMIT, VCUDA_MEMORY, VCUDA_UNIT_MIB, Stack
from bailiff.text import quoted
from webhook.facts import PodFacts, Requester, Violation
from webhook.rules import common

_SET_BY_THE_EXTENDER = re.compile(r"tencent\.com/(gpu-assigned|predicate-time|predicate-gpu-idx-[0-9]+)")


def check(facts: PodFacts) -> Iterator[Violation]:
    requesters = facts.using(Stack.VCUDA)
    for requester in requesters:
        yield from common.init_container(requester, "gpu-manager")
        yield from _amounts(requester, facts.cluster.card(facts.requests).mib)
    if VCUDA_CORE_LIMIT in facts.annotations:
        yield from _core_limit(facts.annotations[VCUDA_CORE_LIMIT], requesters)
    for key in filter(_SET_BY_THE_EXTENDER.fullmatch, facts.annotations):
        yield common.stale_annotation(key, "the scheduler would leave this one Pending")


def _amounts(requester: Requester, card_mib: int | None) -> Iterator[Violation]:
    core, memory = int(requester.amounts.get(VCUDA_CORE, 0)), requester.amounts.get(VCUDA_MEMORY, 0)
    if core > 100 and core % 100:
        below = core // 100 * 100
        text = f"{VCUDA_CORE} is {core}. Above 100 it must be a whole number of cards: use {below} or {below + 100}."
        yield requester.violation("vcuda-core", VCUDA_CORE, text)
    elif core < 0:
        yield requester.violation(
            "vcuda-core", VCUDA_CORE, f"{VCUDA_CORE} is {core}. Use 1 to 99, or a multiple of 100."
        )
    elif not core:
        text = f"{VCUDA_MEMORY} without {VCUDA_CORE} reserves memory but gives no GPU. Add {VCUDA_CORE}, from 1 to 99."
        yield requester.violation("vcuda-core-missing", VCUDA_MEMORY, text)
    elif core < 100 and not memory:
        units = -(-core * card_mib // (100 * VCUDA_UNIT_MIB)) if card_mib else 16
        text = (
            f"{VCUDA_CORE} is {core}, a share of a card, which fails to start without {VCUDA_MEMORY}. "
            f"Add it in units of {VCUDA_UNIT_MIB} MiB, such as {units} for {units * VCUDA_UNIT_MIB} MiB."
        )
        yield requester.violation("vcuda-memory-missing", VCUDA_CORE, text)
    elif core >= 100 and memory:
        text = f"{VCUDA_MEMORY} caps nothing on whole cards, yet counts against the node. Remove it."
        yield requester.violation("vcuda-memory-ignored", VCUDA_MEMORY, text)


def _core_limit(text: str, requesters: list[Requester]) -> Iterator[Violation]:
    def violation(rule: str, rest: str) -> Violation:
        return Violation(rule, f"{VCUDA_CORE_LIMIT} is {quoted(text)}{rest}", field=VCUDA_CORE_LIMIT)

    shares = [int(core) for r in requesters if 0 < (core := r.amounts.get(VCUDA_CORE, 0)) < 100]
    if not re.fullmatch(r"[+-]?[0-9]{1,18}", text):
        yield violation("vcuda-core-limit", ', so CUDA would fail to load. Use a whole number up to 100, such as "90".')
    elif int(text) <= 0:
        yield violation("vcuda-core-limit", ", which throttles the GPU to nothing. Use 1 to 100, or remove it.")
    elif not shares:
        yield violation("vcuda-core-limit-ignored", ", but it has no effect on whole cards. Remove it.")
    elif int(text) > 100:
        yield violation("vcuda-core-limit-ignored", ', which counts as 100. Write "100".')
    elif int(text) < max(shares):
        yield violation("vcuda-core-limit-low", f", so less can be used than is reserved. Use {max(shares)} or more.")
