from collections.abc import Sequence

from bailiff.text import counted
from bailiff.times import format_duration, parse_instant
from bailiffctl import options
from bailiffctl.fleet import read_fleet
from bailiffctl.output import print_json, say, table
from bailiffctl.report import LOW_UTILIZATION, Cards, PodRow, Report, build_report
from bailiffctl.session import with_cluster


def command(
    output: options.Output = options.Format.TEXT, kubeconfig: options.Kubeconfig = None, context: options.Context = None
) -> None:
    """Show who holds which GPUs, counted in cards."""
    report = build_report(with_cluster(kubeconfig, context, read_fleet))
    if output is options.Format.JSON:
        print_json(report)
    else:
        _print(report)


def _print(report: Report) -> None:
    def figures(cards: Cards) -> list[float]:
        return [cards.capacity, cards.used, cards.available, cards.reserved]

    header = ["CAPACITY", "USED", "AVAILABLE", "RESERVED"]
    models = [*report.by_type.items(), ("total", report.gpus)]
    table(["MODEL", *header, "UNSCHEDULABLE"], [[name, *figures(cards), cards.unschedulable] for name, cards in models])
    pods = [
        [f"{p.namespace}/{p.name}", p.owner, p.gpus, _utilization(p), p.verdict, _deadline(p, report)]
        for p in report.pods
    ]
    sections: list[tuple[list[str], Sequence[Sequence[object]]]] = [
        (
            ["NODE", "MODEL", *header, "OPEN"],
            [[n.name, n.type, *figures(n), "yes" if n.schedulable else "no"] for n in report.nodes],
        ),
        (["OWNER", "GPUS", "IDLE", "PODS"], [[o.name, o.gpus, o.idle, o.pods] for o in report.owners]),
        (["POD", "OWNER", "GPUS", "UTIL", "VERDICT", "DEADLINE"], pods),
        (["WAITING POD", "OWNER", "GPUS"], [[f"{p.namespace}/{p.name}", p.owner, p.gpus] for p in report.waiting]),
    ]
    for titles, rows in sections:
        if rows:
            say()
            table(titles, rows)
    say()
    if any(pod.low_utilization for pod in report.pods):
        say(f"! marks {LOW_UTILIZATION}% utilisation or less.")
    say(f"{counted(report.jobs['total'], 'GPU Job')}, {report.jobs['active']} active. Mode: {report.mode}.")
    if not report.reaper_seen_at:
        say("There is no recent word from the reaper, so utilisation is missing and verdicts may be old.")
    if report.mass_idle_hold_since:
        say(f"Every reclaim is held since {report.mass_idle_hold_since}: most busy workloads went quiet together.")


def _utilization(pod: PodRow) -> str | None:
    return None if pod.utilization is None else f"{pod.utilization}%{'!' * pod.low_utilization}"


def _deadline(pod: PodRow, report: Report) -> str | None:
    if pod.deadline is None:
        return None
    left = parse_instant(pod.deadline) - parse_instant(report.at)
    return f"in {format_duration(left if left < 120 else left // 60 * 60)}" if left > 0 else "passed"
