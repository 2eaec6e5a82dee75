"""Reads YAML into nodes, which keep their lines, within limits."""

import re
from collections.abc import Iterator

import yaml

MAX_DEPTH = 100

NULL_TAG = "tag:yaml.org,2002:null"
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


def line_of(node: yaml.Node) -> int:
    return int(node.start_mark.line) + 1


def documents(source: str | bytes, max_values: int) -> list[yaml.Node]:
    """The documents that are not empty. `max_values` counts with every alias expanded. Raises FileError."""
    try:
        _refuse_bombs(source, max_values)
        nodes = yaml.compose_all(source, Loader=yaml.CSafeLoader)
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
    merged: list[yaml.Node] = []
    for key, value in node.value:
        if not isinstance(key, yaml.ScalarNode):
            raise FileError(line_of(key), "a key must be plain text (is this an unrendered {{ template }}?)")
        if key.tag == "tag:yaml.org,2002:merge":
            merged += value.value if isinstance(value, yaml.SequenceNode) else [value]
        elif key.value in seen:
            raise FileError(line_of(key), f"the key {key.value[:64]!r} is already on line {seen[key.value]}: keep one")
        else:
            seen[key.value] = line_of(key)
            yield key, value
    for base in merged:
        if not isinstance(base, yaml.MappingNode):
            raise FileError(line_of(base), "`<<` can merge only mappings")
        for key, value in entries(base):
            if key.value not in seen:
                seen[key.value] = line_of(key)
                yield key, value


def _refuse_bombs(source: str | bytes, max_values: int) -> None:
    """Measures size and depth on the event stream, before anything is built or any alias expanded."""
    total = 0
    anchors: dict[str, tuple[int, int]] = {}  # size and height
    parents: list[tuple[str | None, int]] = []  # anchor, and the total at its start
    deepest = [0]
    for event in yaml.parse(source, Loader=yaml.CSafeLoader):
        line = event.start_mark.line + 1 if event.start_mark else None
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
            if anchor:
                anchors[anchor] = (total - start, reached - len(parents))
        if deepest[-1] > MAX_DEPTH:
            raise FileError(line, f"nested more than {MAX_DEPTH} levels deep")
        if total > max_values:
            raise FileError(line, f"more than {max_values:,} values once its aliases are expanded")
