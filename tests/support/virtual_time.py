"""An event loop that never waits: its clock jumps to the next timer."""

import asyncio
import selectors

START = 1_900_000_000.0  # a Sunday, 17:46:40 UTC
_UPTIME = 1000.0


class _JumpingSelector(selectors.SelectSelector):
    uptime = _UPTIME

    def select(self, timeout=None):
        assert timeout is not None, "every task waits for something that will never happen"
        self.uptime += timeout
        return []


class VirtualLoop(asyncio.SelectorEventLoop):
    """It serves no sockets. `time` stands in for `time.monotonic`, and `wall_time` for `time.time`."""

    def __init__(self, start=START):
        self._clock, self.wall_offset = _JumpingSelector(), start - _UPTIME
        super().__init__(self._clock)

    def time(self):
        return self._clock.uptime

    def wall_time(self):
        return self._clock.uptime + self.wall_offset

    def run_in_executor(self, executor, function, *arguments):
        """At once, since the clock would run away from a thread."""
        future = self.create_future()
        try:
            future.set_result(function(*arguments))
        except Exception as error:
            future.set_exception(error)
        return future
