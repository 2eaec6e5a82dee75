"""Turns fractions, `gpu-memory` and unequal requests and limits into what the API server and the stack accept."""

import math

from bailiff import names
from bailiff.gpus import stacks as s
from bailiff.quantities import MIB, Amount, format_amount, parse_quantity
from bailiff.text import quoted
from webhook.facts import Violation
from webhook.translation import fields as f
from webhook.translation.targets import BY_SHARING, Native, Share, Site, Untranslatable, without_limit


class Conversion:
    """`made` is `asked` with every possible repair; `violations` says what could not be repaired."""

    def __init__(self, asked: f.Fields, containers: list[str], site: Site) -> None:
        self.made = dict(asked)
        self.notes: list[str] = []
        self.violations: list[Violation] = []
        self._site, self._sharing, self._first = site, site.requests.sharing, containers[0] if containers else ""
        mib = self._annotated_mib(asked.get(f.annotation(names.GPU_MEMORY)))
        requesters = [name for name in containers if any(max(pair) for pair in self._pairs(name).values())]
        for name in requesters or containers[:1] * (mib is not None):
            before = dict(self.made)
            self._container(name, mib)
            if self.made != before:
                self.notes.insert(0, _summary(name, before, self.made, mib))

    def _pairs(self, name: str) -> dict[str, tuple[Amount, Amount]]:
        """The container's request and limit, by resource. Where one is missing, the other stands in for it."""
        own = {tuple(key.split(" ")[1:3]): parse_quantity(v) for key, v in f.of_container(self.made, name).items()}
        return {
            resource: (own.get(("requests", resource), amount), own.get(("limits", resource), amount))
            for (_, resource), amount in own.items()
        }

    def _set(self, name: str, resource: str, amount: Amount, *, with_request: bool) -> None:
        for side in ("limits", "requests"):
            self.made.pop(f"{name} {side} {resource}", None)
            if amount and (side == "limits" or with_request):
                self.made[f"{name} {side} {resource}"] = format_amount(amount)

    def _annotated_mib(self, text: str | None) -> int | None:
        if text is None:
            return None
        try:
            size = parse_quantity(text)
        except ValueError:
            size = 0
        if size < MIB:
            cause = f"is {quoted(text)}. Write a size with its unit, such as 10Gi or 512Mi."
        elif self._sharing == "none":
            cause = f"needs a GPU sharing stack, and there is none here. Remove it and use {s.NVIDIA_GPU}: 1."
        else:
            return math.ceil(size / MIB)
        self.violations.append(Violation("gpu-memory", f"{names.GPU_MEMORY} {cause}", field=names.GPU_MEMORY))
        return None

    def _container(self, name: str, mib: int | None) -> None:
        pairs = self._pairs(name)
        if not all([self._settle(name, resource, *pair) for resource, pair in pairs.items()]):  # noqa: C419 - all run
            return
        count = pairs.get(s.NVIDIA_GPU, (0, 0))[0]
        fraction = count if count % 1 else None
        if not fraction and not mib:
            return
        others = [resource for resource, pair in pairs.items() if resource != s.NVIDIA_GPU and pair[0]]
        memory = s.MEMORY_BY_STACK.get(self._sharing)
        if mib and not fraction and memory and others and all(s.stack_of(r) == self._sharing for r in others):
            # The request is already in the stack's terms, and lacks only its memory.
            self._adopt(name, Native({memory: math.ceil(mib / s.mib_per_unit(memory, self._site.requests))}), pairs)
            return
        source = s.NVIDIA_GPU if fraction else names.GPU_MEMORY
        if others and not (others == [self._site.replica_resource] and not fraction):
            self._conflict(name, source, others[0])
            return
        try:
            devices = math.ceil(count or (pairs[others[0]][0] if others else 1))
            native = BY_SHARING[self._sharing].write(Share(fraction, mib, devices), self._site)
        except Untranslatable as error:
            rule = "fraction" if fraction else "gpu-memory"
            self.violations.append(Violation(rule, f"{source} cannot be translated: {error}.", name, source))
            return
        with_request = f"{name} requests {s.NVIDIA_GPU}" in self.made
        self._set(name, s.NVIDIA_GPU, 0, with_request=False)
        self._adopt(name, native, {}, with_request=with_request)

    def _adopt(
        self, name: str, native: Native, own: dict[str, tuple[Amount, Amount]], *, with_request: bool = False
    ) -> None:
        for resource, amount in native.resources.items():
            if resource not in own:
                self._set(name, resource, amount, with_request=with_request)
            elif own[resource][0] != amount:
                self._conflict(name, names.GPU_MEMORY, resource)
        if native.annotations:
            if self.made.get(f.annotation(s.KAI_CONTAINER), name) != name or any(
                f.annotation(key) in self.made for key in (s.KAI_FRACTION, s.KAI_MEMORY)
            ):
                text = "KAI gives one share to one container of a pod, and this pod already asks for one. Keep one."
                self.violations.append(Violation("translation-conflict", text, name, s.NVIDIA_GPU))
                return
            target = {s.KAI_CONTAINER: name} if name != self._first else {}
            self.made |= {f.annotation(key): value for key, value in (native.annotations | target).items()}
        if scheduler := s.scheduler_of(self._sharing, self._site.requests):
            self.made.setdefault(f.SCHEDULER, scheduler)
        if native.caveat:
            self.notes.append(native.caveat)

    def _conflict(self, name: str, source: str, other: str) -> None:
        text = f"{source} and {other} both say what share it needs. Keep one."
        self.violations.append(Violation("translation-conflict", text, name, other))

    def _settle(self, name: str, resource: str, request: Amount, limit: Amount) -> bool:
        """Makes the limit equal the request. Returns whether the resource can be made valid."""

        def fault(rule: str, text: str) -> bool:
            self.violations.append(Violation(rule, f"{resource} {text}", name, resource))
            return False

        pair = f"has request {format_amount(request)} and limit {format_amount(limit)}."
        portable = resource == s.NVIDIA_GPU and self._sharing != "none" and 0 < request < 1
        if request > limit:
            valid = request if portable else math.ceil(request)
            return fault("request-above-limit", f"{pair} Set both to {format_amount(valid)}.")
        if request < 0:
            return False  # the API server says so itself
        if request % 1 and not portable:
            sharing = (
                "GPUs are not shared here" if resource == s.NVIDIA_GPU and request < 1 else "It counts whole units"
            )
            nearest = _whole_choices(math.floor(request), math.ceil(request))
            return fault("fraction", f"is {format_amount(request)}. {sharing}: use {nearest}.")
        if request < limit:
            bursts = (portable and self._sharing == "vcuda") or (resource == s.VCUDA_CORE and request < 100)
            outcome = without_limit(resource, self._sharing, is_fraction=portable)
            if not bursts and not outcome:
                advice = f"Set both to {_whole_choices(math.ceil(request), math.ceil(limit))}."
                return fault("overcommit-exclusive", f"{pair} A whole GPU cannot be lent for bursts. {advice}")
            most = self._site.requests.max_overcommit
            if not request or limit / request > most:
                advice = f"Use a limit up to {format_amount(float(request) * most)}, or request more."
                advice = advice if request else "Request more than 0."
                fault("overcommit-ratio", f"{pair} The limit may be {most:g} times the request at most. {advice}")
                if not request:
                    return False
            if bursts:
                ceiling = str(min(100, math.ceil(limit * (100 if portable else 1))))
                if self.made.setdefault(f.annotation(s.VCUDA_CORE_LIMIT), ceiling) != ceiling:
                    other = quoted(self.made[f.annotation(s.VCUDA_CORE_LIMIT)])
                    return fault(
                        "translation-conflict", f"{pair} vcuda has one ceiling per pod, here {other}. Use that."
                    )
                self.notes.append(f"Every container of the pod that shares a card may burst to {ceiling}% of it.")
            else:
                self.notes.append(f"The limit of {format_amount(limit)} is dropped: {outcome}.")
        if request and self.made.get(f"{name} limits {resource}") != format_amount(request):
            self._set(name, resource, request, with_request=True)
        return True


def _whole_choices(low: int, high: int) -> str:
    return f"{low} or {high}" if 0 < low < high else str(high)


def _summary(name: str, before: f.Fields, after: f.Fields, mib: int | None) -> str:
    made = {key: value for key, value in f.changes(before, after) if value and " requests " not in key}
    source = {key: before[key] for key, _ in f.changes(before, after) if key in before and " limits " in key}
    asked = [
        f"{key.rpartition(' ')[2]}: {before.get(key.replace(' limits ', ' requests '), v)}" for key, v in source.items()
    ]
    asked += [f"{mib} MiB"] if mib else []
    result = ", ".join(f"{key.rpartition(' ')[2]}: {value}" for key, value in made.items())
    return f'container "{name}": {" and ".join(asked) or "its request"} became {result}.'
