"""Where the samples are on an exporter's page. From one scrape to the next, usually only their values change."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from io import BytesIO
from itertools import compress

_MAX_BRACES = 100_000  # each makes a piece, which takes memory


def cut(page: bytes) -> list[bytes]:
    """Into pieces that end at each newline and each closing brace, so that a value is a piece of its own.

    Raises ValueError.
    """
    broken = page.replace(b"}", b"}\n")
    if len(broken) - len(page) > _MAX_BRACES:
        raise ValueError(f"the page has more than {_MAX_BRACES} samples")
    return BytesIO(broken).readlines()  # much faster than `split`


class Layout:
    """It keeps a hash of the names and labels, as a large fleet's pages would take too much memory."""

    def __init__(self, pieces: Sequence[bytes], take: Callable[[bytes], bool]) -> None:
        """`take` is shown each line in turn, and says whether its value is wanted."""
        self._loose = _shared(bytes(b"{" not in piece and b"}" not in piece for piece in pieces))
        self._fixed = _shared(bytes(not loose for loose in self._loose))
        self._hash = hash(tuple(compress(pieces, self._fixed)))
        wanted, line = bytearray(len(pieces)), []
        for index, piece in enumerate(pieces):
            line.append(piece[:-1])
            if not piece.endswith(b"}\n"):
                wanted[index], line = take(b"".join(line)), []
        self._wanted = _shared(bytes(wanted))

    def fits(self, pieces: Sequence[bytes]) -> bool:
        """Whether this page has the same series in the same places, and no others."""
        if len(pieces) != len(self._fixed) or hash(tuple(compress(pieces, self._fixed))) != self._hash:
            return False
        loose = b"".join(compress(pieces, self._loose))
        return b"{" not in loose and b"}" not in loose

    def values(self, pieces: Sequence[bytes]) -> Iterator[bytes]:
        """What follows the labels, on each wanted line of a page that fits."""
        return compress(pieces, self._wanted)


@lru_cache(maxsize=32)
def _shared(mask: bytes) -> bytes:
    """Cached, so that nodes of one shape keep one copy between them."""
    return mask
