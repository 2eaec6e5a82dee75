"""Reads YAML into nodes, which keep their lines, within limits."""

import re
from collections.abc import Callable, Iterator
from typing import Any

import yaml

MAX_DEPTH = 100

NULL_TAG = "tag:yaml.org,2002:null"
_MERGE_TAG = "tag:yaml.org,2002:merge"
_INVISIBLE = {
    r" *\t": "is indented with a tab",
    r"[^#\"']*\xa0": "has a non-breaking space",
    r"```": "is a Markdown fence",
}


class FileError(ValueError):
    def __init__(self, line: int | None, cause: str) -> None:
        super().__init__(f"line {line}: {cause}" if line else cause)
        self.line = line
        self.cause = cause


# Takes a line and a cause. Given one, the functions below read what is ambiguous as kubectl does, and do not refuse it.
Warn = Callable[[int, str], None]


class _LastAnchorWins(yaml.composer.Composer, yaml.CSafeLoader):
    def __init__(self, source: str | bytes) -> None:
        yaml.CSafeLoader.__init__(self, source)
        yaml.composer.Composer.__init__(self)

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        if isinstance(event := self.peek_event(), yaml.ScalarEvent | yaml.CollectionStartEvent) and event.anchor:
            self.anchors.pop(event.anchor, None)
        return super().compose_node(parent, index)


def line_of(node: yaml.Node) -> int:
    return int(node.start_mark.line) + 1


def documents(source: str | bytes, max_values: int, warn: Warn | None = None) -> list[yaml.Node]:
    """The documents that are not empty. `max_values` counts with every alias expanded. Raises FileError."""
    try:
        repeated = _survey(source, max_values)
        for line_again, anchor in repeated:
            cause = f"the anchor &{anchor[:64]} is defined again"
            if not warn:
                raise FileError(line_again, f"{cause}: rename one")
            warn(line_again, f"{cause}. An alias takes the nearest one above it.")
        nodes = yaml.compose_all(source, Loader=_LastAnchorWins if repeated else yaml.CSafeLoader)
        return [node for node in nodes if node is not None and node.tag != NULL_TAG]
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        cause = f"{error.problem}, {error.context}" if error.context else str(error.problem)
        if error.context_mark and mark and error.context_mark.line != mark.line:
            cause += f" from line {error.context_mark.line + 1}"
        line = mark.line + 1 if mark else None
        raise FileError(line, f"not valid YAML: {_invisible_cause(source, line or 1) or cause}") from None
    except (yaml.YAMLError, UnicodeError) as error:
        raise FileError(None, f"not UTF-8 or UTF-16 text: {str(error).splitlines()[0]}") from None


def _invisible_cause(source: str | bytes, line: int) -> str | None:
    """What the parser's own message leaves people staring at. It can notice one line late."""
    text = source.decode(errors="replace") if isinstance(source, bytes) else source
    lines = list(enumerate(text.split("\n", line)[:line], 1))[-2:]
    for number, written in reversed(lines):
        for pattern, cause in _INVISIBLE.items():
            if re.match(pattern, written) and (number == line or "space" in cause):
                return f"line {number} {cause}"
    return None


def entries(node: yaml.MappingNode) -> Iterator[tuple[yaml.Node, yaml.Node]]:
    """A mapping's keys and values, with `<<` merges applied. A key written twice is ambiguous, so it is refused."""
    seen: dict[str, int] = {}
    merged: list[yaml.MappingNode] = []
    for key, value in node.value:
        _require_text(key)
        if key.tag == _MERGE_TAG:
            merged += _merged(value)
        elif key.value in seen:
            raise FileError(line_of(key), f"the key {key.value[:64]!r} is already on line {seen[key.value]}: keep one")
        else:
            seen[key.value] = line_of(key)
            yield key, value
    for base in merged:
        for key, value in entries(base):
            if key.value not in seen:
                seen[key.value] = line_of(key)
                yield key, value


def entries_as_kubectl(node: yaml.MappingNode, warn: Warn) -> list[tuple[yaml.Node, yaml.Node]]:
    """The last value of a key wins, even one that a later `<<` brings."""
    found: dict[str, tuple[yaml.Node, yaml.Node]] = {}
    own: dict[str, int] = {}  # the lines of the keys that are written here
    for key, value in node.value:
        _require_text(key)
        if key.tag != _MERGE_TAG:
            if key.value in own:
                warn(
                    line_of(key),
                    f"the key {key.value[:64]!r} is already on line {own[key.value]}. The last one counts.",
                )
            found[key.value], own[key.value] = (key, value), line_of(key)
            continue
        for base in reversed(_merged(value)):
            for pair in entries_as_kubectl(base, warn):
                found[name := pair[0].value] = pair
                if name in own:
                    warn(line_of(key), f"this `<<` replaces the key {name[:64]!r} of line {own[name]}. Put it first.")
    return list(found.values())


def _require_text(key: yaml.Node) -> None:
    if not isinstance(key, yaml.ScalarNode):
        raise FileError(line_of(key), "a key must be plain text (is this an unrendered {{ template }}?)")


def _merged(value: yaml.Node) -> list[yaml.MappingNode]:
    bases: list[Any] = value.value if isinstance(value, yaml.SequenceNode) else [value]
    for base in bases:
        if not isinstance(base, yaml.MappingNode):
            raise FileError(line_of(base), "`<<` can merge only mappings")
    return bases


def _survey(source: str | bytes, max_values: int) -> list[tuple[int, str]]:
    """Refuses too much size or depth, before anything is built or any alias expanded. Returns repeated anchors."""
    total = 0
    defined: set[str] = set()
    repeated: list[tuple[int, str]] = []
    anchors: dict[str, tuple[int, int]] = {}  # size and height
    parents: list[tuple[str | None, int]] = []  # anchor, and the total at its start
    deepest = [0]
    for event in yaml.parse(source, Loader=yaml.CSafeLoader):
        line = event.start_mark.line + 1 if event.start_mark else None
        if isinstance(event, yaml.DocumentStartEvent):
            defined.clear()
        elif isinstance(event, yaml.ScalarEvent | yaml.CollectionStartEvent) and event.anchor:
            repeated += [(line or 1, event.anchor)] * (event.anchor in defined)
            defined.add(event.anchor)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise FileError(line, f"the alias *{event.anchor} has no finished anchor before it")
            size, height = anchors[event.anchor]
            total += size
            deepest[-1] = max(deepest[-1], len(parents) + height)
        elif isinstance(event, yaml.ScalarEvent):
            total += 1
            if event.anchor:
                anchors[event.anchor] = (1, 0)
        elif isinstance(event, yaml.CollectionStartEvent):
            anchors.pop(event.anchor or "", None)
            parents.append((event.anchor, total))
            deepest.append(len(parents))
            total += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = parents.pop()
            reached = deepest.pop()
            deepest[-1] = max(deepest[-1], reached)
            if anchor:  # unless something inside it has taken the name since
                anchors.setdefault(anchor, (total - start, reached - len(parents)))
        if deepest[-1] > MAX_DEPTH:
            raise FileError(line, f"nested more than {MAX_DEPTH} levels deep")
        if total > max_values:
            raise FileError(line, f"more than {max_values:,} values once its aliases are expanded")
    return repeated
