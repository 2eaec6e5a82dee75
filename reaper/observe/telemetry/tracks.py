"""Sorts the raw series in Prometheus's replies by device. A device's labels are the same under every metric name.

A large fleet's replies have tens of megabytes, nearly all of it those labels over and over. So they are compared as
text, piece by piece as they arrive, and only one copy of them reaches the JSON parser.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from io import BytesIO
from itertools import zip_longest

from reaper.observe.telemetry.promql import RawSeries, decode, labels_in, name_label
from reaper.observe.telemetry.series import METRICS

# Neither can be part of a label, where the quotes would be escaped.
_BEFORE_LABELS, _BEFORE_SAMPLES = b',{"metric":', b',"values":'

LabelText = tuple[bytes, ...]  # a series' line of labels, cut where its name stands


class Tracks:
    """Its methods raise FetchError."""

    def __init__(self) -> None:
        self.tables: dict[bool, Table] = defaultdict(Table)  # containers' under True, cards' under False

    @property
    def names(self) -> set[str]:
        """Those that have series."""
        return {name for table in self.tables.values() for name in table.columns}

    def sift(self, name: str, piece: bytes) -> bytes:
        """Takes the whole series out of a piece of a reply. What is left of its pieces is a reply too, for `add`."""
        start, end = piece.find(_BEFORE_LABELS), piece.rfind(_BEFORE_LABELS)
        # With a line ending at each closing brace, a series is one line of labels and one of samples.
        lines = BytesIO(piece[start:end].replace(b"}", b"\n")).readlines()
        labels, all_samples = lines[::2], b"".join(lines[1::2])
        _, *samples = all_samples.split(_BEFORE_SAMPLES)
        if not 0 < len(labels) == len(samples) == len(lines) / 2 == all_samples.count(b"]\n"):
            return piece  # such as where a label has a brace in it
        self.tables[METRICS[name].per_container].take(name, labels, samples)
        return piece[:start] + piece[end:]

    def add(self, name: str, reply: bytes) -> None:
        all_series = decode(reply, list[RawSeries])
        labels = [b"%s%s\n" % (_BEFORE_LABELS, bytes(series.metric).removesuffix(b"}")) for series in all_series]
        self.tables[METRICS[name].per_container].take(name, labels, [bytes(series.values) for series in all_series])


def labels_of(text: LabelText) -> dict[str, str]:
    """Raises FetchError."""
    return labels_in(name_label("").join(text).removeprefix(_BEFORE_LABELS) + b"}")


class Table:
    """A row for each set of labels, and a column for each name. A cell is the JSON of one series' samples, or empty."""

    def __init__(self) -> None:
        self.columns: dict[str, list[bytes]] = defaultdict(list)
        self._labels: list[LabelText] = [()]  # by row; the last is a blank for the row to come
        self._rows: dict[LabelText, int] = {}

    def take(self, name: str, label_lines: Sequence[bytes], all_samples: Sequence[bytes]) -> None:
        if not label_lines:
            return
        labels, column, own_name, row = self._labels, self.columns[name], name_label(name), 0
        column += [b""] * (len(labels) + len(label_lines) - len(column))
        for line, samples in zip(label_lines, all_samples, strict=True):
            # Names mostly list their series in the same order, and comparing is quicker than looking up.
            if own_name.join(labels[row]) != line or column[row]:
                row = self._rows.get(text := tuple(line.split(own_name)), -1)
                if row < 0 or column[row]:
                    row = self._rows[text] = len(labels) - 1
                    labels.insert(row, text)
            column[row] = samples
            row += 1

    def __iter__(self) -> Iterator[tuple[LabelText, tuple[bytes, ...]]]:
        """Each row's labels and cells. Columns may have spare cells at the end, and may end early."""
        return zip(self._labels[:-1], zip_longest(*self.columns.values(), fillvalue=b""), strict=False)
