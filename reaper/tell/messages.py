"""The message that a person reads: what is idle, what will happen and when, what is at stake, and what to do."""

from datetime import datetime
from typing import NamedTuple
from zoneinfo import ZoneInfo

from bailiff.policy.model import NoticeKind
from bailiff.text import counted, printable
from bailiff.times import DAY, HOUR, MINUTE
from reaper.model.facts import Facts
from reaper.tell import links, wording
from reaper.tell.contacts import FALLBACK, OWNER

PRECISE_BELOW = 5 * MINUTE  # a shorter notice period is told to the second


class Message(NamedTuple):
    subject: str
    body: str


class Reader(NamedTuple):
    source: str = ""  # why this goes to them; empty for a shared channel
    own: bool = False  # they are the workload's own contact
    link: str = ""
    instead_of: str = ""  # in a rehearsal: who would have got it


def compose(event: NoticeKind, facts: Facts, reader: Reader, at: float, now: float) -> Message:
    """`at` is when the event happened. Every paragraph is made one line, so that a name cannot forge another."""
    name = f"Your {facts.title}" if reader.own else f"The {facts.title}"
    full = name if reader.own and facts.verb == "stop" else f"{name} in namespace {facts.namespace}"
    paragraphs: list[str | tuple[str, str]]
    if event == "warning":
        subject, paragraphs = _warning(facts, reader, name, full, now)
    elif event == "reclaim":
        subject, paragraphs = _reclaim(facts, reader, name, full, at)
    elif event == "withdrawal":
        subject = f"Warning withdrawn: {_lower(name)} keeps its {_gpus(facts)}"
        paragraphs = [
            f"{full} keeps its {_gpus(facts)}. {facts.text}",
            "There is nothing to do. Before any reclaim, a new warning comes first.",
        ]
    elif event == "restore":
        subject, paragraphs = f"{name} is starting again", [f"{full} was restored at {_when(at, facts)}. {facts.text}"]
    elif event == "finding":
        subject = f"About the {_gpus(facts)} of {_lower(name)} ({facts.headline})"
        paragraphs = [f"{full}: {facts.text}", "This is only advice. Nothing is stopped because of it."]
    else:
        return Message(printable(facts.headline), "\n".join(map(printable, facts.text.splitlines())))
    if reader.instead_of:
        subject = f"[Rehearsal] {subject}"
        harmless = " The policy only observes, so none of this happens." * facts.observed
        paragraphs.insert(0, f"Rehearsal: this would have gone to {reader.instead_of}.{harmless}")
    body = "\n\n".join(printable(p) if isinstance(p, str) else "\n".join(map(printable, p)) for p in paragraphs)
    footer = f"\n\n-- \ngpu-bailiff frees idle GPUs for others. {printable(_why_you(reader))}" if reader.source else ""
    return Message(printable(subject), body + footer)


def _warning(facts: Facts, reader: Reader, name: str, full: str, now: float) -> tuple[str, list[str | tuple[str, str]]]:
    left = f" (in {_span(facts.deadline - now)})" if facts.deadline > now else ""
    when, soon = _when(facts.deadline, facts), _when(facts.deadline, facts, today=now)
    if facts.if_needed:
        subject = f"Idle {_gpus(facts)}: {_lower(name)} may be {facts.outcome} after {soon}"
        fate = f"After {when}{left}, it will be {facts.outcome} as soon as somebody else needs the {_gpus(facts)}."
        fate += " A short last call comes first."
    else:
        lead = "Last call" if facts.last_call else f"Idle {_gpus(facts)}"
        subject = f"{lead}: {_lower(name)} will be {facts.outcome} at {soon}"
        waiting = f"Somebody is now waiting for the {_gpus(facts)}. " * facts.last_call
        fate = f"{waiting}It will be {facts.outcome} at {when}{left}."
    idle = f"{full} has not used its {_count(facts)} since {_when(facts.idle_since, facts)}."
    idle += f" It shows other activity, but that no longer keeps the {_gpus(facts)}." * facts.past_signs
    paragraphs: list[str | tuple[str, str]] = [idle, f"{fate} {_stakes(facts)}"]
    work = f"Any work on the {_gpus(facts)} before then"
    if reader.link:
        paragraphs += [(f"Keep it, or free the {_gpus(facts)} now:", reader.link), f"{work} keeps it too."]
    elif facts.verb == "stop" and reader.own:
        paragraphs += [f"{work} keeps it running. If you have finished, save your work: there is nothing else to do."]
    else:
        paragraphs += [("To keep it:", f"  {facts.extend}"), f"{work} keeps it too."]
    return subject, paragraphs


def _stakes(facts: Facts) -> str:
    if facts.verb == "stop":
        return "Variables in memory and unsaved changes will be lost. You can start it again afterwards."
    if facts.reversible:
        return "Whatever is in memory, or on disk outside a persistent volume, will be lost. It can be restored."
    if facts.verb == "end":
        return "That cannot be undone: it will not resume, and its unsaved work will be lost."
    return "That cannot be undone: whatever is not on a persistent volume will be lost."


def _reclaim(facts: Facts, reader: Reader, name: str, full: str, at: float) -> tuple[str, list[str | tuple[str, str]]]:
    cause = f"It had not used its {_count(facts)} since {_when(facts.idle_since, facts)}"
    cause += f", and the limit is {facts.timeout}."
    if facts.waived:
        cause = f'That was asked for with "Free it now". Thank you for freeing {counted(facts.gpus, "GPU")}.'
    paragraphs: list[str | tuple[str, str]] = [f"{full} was {facts.outcome} at {_when(at, facts)}. {cause}"]
    link = (f"To get it back (this link works for {_span(links.LIFETIME)}):", reader.link)
    if not facts.reversible:
        paragraphs += ["That cannot be undone. To run it again, submit it anew."]
    elif facts.verb == "stop":
        paragraphs += (
            [link, f"Or {wording.START_ON_HUB}."] if reader.link else [f"To get it back, {wording.START_ON_HUB}."]
        )
    else:
        paragraphs += ["It starts again by itself once GPUs are free and nobody waits for them."] * facts.comes_back
        paragraphs += [link if reader.link else ("To get it back:", f"  {facts.restore}")]
    return f"{name} was {facts.outcome} to free its {_gpus(facts)}", paragraphs


def _why_you(reader: Reader) -> str:
    if reader.source == OWNER:
        return "You get this as the workload's owner."
    if reader.source == FALLBACK:
        return "You get this as the fallback contact, for want of anybody else to tell."
    return f"You get this because of {reader.source}."


def _when(instant: float, facts: Facts, today: float | None = None) -> str:
    """Rounded down, so that nothing happens before the time that was named."""
    local = datetime.fromtimestamp(instant, ZoneInfo(facts.zone))
    clock = local.strftime("%H:%M:%S %Z" if 0 < facts.period < PRECISE_BELOW else "%H:%M %Z")
    if today is not None and datetime.fromtimestamp(today, local.tzinfo).date() == local.date():
        return clock
    return f"{clock} on {local:%a} {local.day} {local:%b}"


def _span(seconds: float) -> str:
    units = ((DAY, "day"), (HOUR, "hour"), (MINUTE, "minute"))
    size, unit = next(((size, unit) for size, unit in units if seconds + 1 >= 2 * size), (1, "second"))
    return counted(max(1, (seconds + 1) // size if size > 1 else int(seconds)), unit)


def _gpus(facts: Facts) -> str:
    return "GPUs" if facts.gpus > 1 else "GPU"


def _count(facts: Facts) -> str:
    return counted(facts.gpus, "GPU") if facts.gpus > 1 else "GPU" if facts.gpus == 1 else "share of a GPU"


def _lower(text: str) -> str:
    return text[:1].lower() + text[1:]
