"""The facts that a notice about a workload is worded from."""

from bailiff.times import format_duration
from reaper.decide.state import Verdict
from reaper.decide.transition import notice_period
from reaper.model.facts import Facts
from reaper.model.methods import Method
from reaper.model.servers import SERVER_NAME
from reaper.model.workloads import Workload
from reaper.tell import wording


def facts_of(workload: Workload, verdict: Verdict, text: str, zone: str) -> Facts:
    top, method = workload.top.item, workload.method if isinstance(workload.method, Method) else None
    reversible = bool(method and method.reversible)
    by_hub = bool(method and method.verb == "stop")
    return Facts(
        text=text,
        namespace=top.metadata.namespace,
        api_version=top.api_version,
        kind=top.kind,
        name=top.metadata.name,
        uid=top.metadata.uid,
        reference=wording.reference(workload.top),
        title=_server(workload) if by_hub else _title(workload),
        zone=zone,
        gpus=workload.cards,
        idle_since=verdict.idle_since or 0,
        timeout=format_duration(workload.timeout.seconds),
        deadline=verdict.deadline or 0,
        period=notice_period(workload, verdict.last_call),
        verb=method.verb if method else "",
        outcome=method.outcome if method else "",
        reversible=reversible,
        extend=wording.extend_command(workload),
        restore=wording.restore_command(workload.top) if reversible and not by_hub else "",
        if_needed=workload.only_if_contended and not verdict.last_call,
        last_call=verdict.last_call,
        waived=verdict.waived,
        observed=not workload.enforced,
        group=workload.identity.group,
        reason=verdict.reason,
        keep_spent=verdict.keep_limit <= (verdict.deadline or 0),
        past_signs=wording.is_past_signs(verdict),
        comes_back=method is not None
        and method.verb == "release"
        and not verdict.waived
        and all(member.idle.restore_when == "available" for member in workload.members),
    )


def _title(workload: Workload) -> str:
    noun = wording.noun(workload)
    if noun != workload.top.item.kind:
        return f"group of {len(workload.pods)} pods around {workload.meta.name}"
    return f"{noun} {workload.meta.name}"


def _server(workload: Workload) -> str:
    name = workload.members[0].holder.pod.metadata.annotations.get(SERVER_NAME, "")[:64]
    return f'Jupyter server "{name}"' if name else "Jupyter server"
