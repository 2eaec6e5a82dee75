"""The report in a terminal."""

from collections.abc import Sequence

from bailiff.text import counted
from bailiff.times import format_duration, parse_instant
from bailiffctl.output import local_time, say, table
from bailiffctl.status.pods import LOW_UTILIZATION
from bailiffctl.status.rows import Cards, PodRow, Report, WorkloadRow

_ENFORCED = {True: "yes", False: "no", None: "?"}


def print_report(report: Report) -> None:
    if report.gpus:
        _print_cluster(report, report.gpus)
    else:
        _print_workloads(report)
    if "state" not in report.unknown and not report.reaper_seen_at:
        say("There is no recent word from the reaper, so utilisation is missing and verdicts may be old.")
    if report.mass_idle_hold_since:
        say(f"Reclaims are held since {local_time(report.mass_idle_hold_since)}: most busy workloads went quiet.")
    for topic, cause in report.unknown.items():
        say(f"{topic}: {cause}.", lead="Unknown ")


def _print_cluster(report: Report, total: Cards) -> None:
    def figures(cards: Cards) -> list[float]:
        return [cards.capacity, cards.used, cards.available, cards.reserved]

    header = ["CAPACITY", "USED", "AVAILABLE", "RESERVED"]
    models = [*report.by_type.items(), ("total", total)]
    table(["MODEL", *header, "UNSCHEDULABLE"], [[name, *figures(cards), cards.unschedulable] for name, cards in models])
    _section(
        ["NODE", "MODEL", *header, "OPEN"],
        [[n.name, n.type, *figures(n), "yes" if n.schedulable else "no"] for n in report.nodes],
    )
    _section(["OWNER", "GPUS", "IDLE", "PODS"], [[o.name, o.gpus, o.idle, o.pods] for o in report.owners])
    _section(
        ["POD", "OWNER", "GPUS", "UTIL", "VERDICT", "DEADLINE", "ENFORCED"],
        [
            [
                f"{p.namespace}/{p.name}",
                p.owner,
                p.gpus,
                _utilization(p),
                p.verdict,
                _left(p, report),
                _ENFORCED[p.enforced],
            ]
            for p in report.pods
        ],
    )
    _section(["WAITING POD", "OWNER", "GPUS"], [[f"{p.namespace}/{p.name}", p.owner, p.gpus] for p in report.waiting])
    say()
    if any(pod.low_utilization for pod in report.pods):
        say(f"! marks {LOW_UTILIZATION}% utilisation or less.")
    jobs = f"{counted(report.jobs['total'], 'GPU Job')}, {report.jobs['active']} active. "
    say(f"{'' if 'jobs' in report.unknown else jobs}Mode: {report.mode}.")


def _print_workloads(report: Report) -> None:
    def name(row: WorkloadRow) -> str:
        return row.workload if report.namespace else f"{row.namespace}/{row.workload}"

    scope = f"of {report.user} " * bool(report.user) + f"in {report.namespace or 'any namespace'}"
    say(f"GPU workloads {scope}{':' if report.workloads else ': none.'}")
    header = ["WORKLOAD", "OWNER", "GPUS", "STATE", "DEADLINE", "ENFORCED"]
    rows = [
        [
            name(w),
            w.owner,
            w.gpus or None,
            w.verdict or w.state.title(),
            _left(w, report),
            _ENFORCED[w.enforced] if w.pods else None,
        ]
        for w in report.workloads
    ]
    _section(header, rows)
    say()
    for row in report.workloads:
        if row.deadline and row.keep_command and row.enforced is not False:
            say(row.keep_command, lead=f"To keep it past {local_time(row.deadline)}: ")
        elif row.restore_command:
            say(row.restore_command, lead="To get it back: ")
    if any(row.state == "unjudged" for row in report.workloads):
        say("Unjudged: no lasting idleness has been reported, so it has no deadline.")


def _section(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    if rows:
        say()
        table(header, rows)


def _utilization(pod: PodRow) -> str | None:
    return None if pod.utilization is None else f"{pod.utilization}%{'!' * pod.low_utilization}"


def _left(row: PodRow | WorkloadRow, report: Report) -> str | None:
    if row.deadline is None:
        return None
    left = parse_instant(row.deadline) - parse_instant(report.at)
    return f"in {format_duration(left if left < 120 else left // 60 * 60)}" if left > 0 else "passed"
