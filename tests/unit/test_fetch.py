import asyncio

import aiohttp
import pytest

from bailiffctl.sandbox.processes import free_port
from reaper.observe.telemetry import http
from reaper.observe.telemetry.http import Access, FetchError

OK, LARGE = b"HTTP/1.1 200 OK\r\n", bytes(range(256)) * 3000


async def get(url):
    async with aiohttp.ClientSession() as session:
        return await http.fetch(session, url, Access(), seconds=60, max_bytes=2**20)


def fetch(*answers):
    """All at once, each from a server of its own."""

    async def one(answer):
        async def serve(reader, writer):
            assert (await reader.readuntil(b"\r\n\r\n")).startswith(b"GET /metrics HTTP/1.1\r\nHost: 127.0.0.1:")
            writer.write(answer)
            writer.close()

        async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
            url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/metrics"
            return await get(url)

    async def every():
        return await asyncio.gather(*map(one, answers))

    return asyncio.run(every())


def test_each_way_to_end_a_body_is_read_and_answers_at_the_same_time_stay_apart():
    assert fetch(
        OK + b"Content-Length: %d\r\n\r\n%s" % (len(LARGE), LARGE),
        OK + b"Transfer-Encoding: chunked\r\n\r\n1\r\na\r\n2\r\nb\n\r\n0\r\n\r\n",
        b"HTTP/1.0 200 OK\r\n\r\n" + LARGE[::-1],
    ) == [LARGE, b"ab\n", LARGE[::-1]]


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (b"", "exchange fails"),
        (OK + b"Content-Length: 9\r\n\r\na 1\n", "exchange fails"),
        (OK + b"Transfer-Encoding: chunked\r\n\r\n4\r\na 1\n\r\n", "exchange fails"),
        (b"HTTP/1.1 302 Found\r\nLocation: /other\r\nContent-Length: 0\r\n\r\n", "it answers 302"),
        (b"SSH-2.0\r\n", "exchange fails"),
        (OK + b"\r\n" + LARGE * 2, "larger than 1 MiB"),
        (OK + b"Endless: " + b"a" * 2**21, "exchange fails"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_anything_but_a_whole_page_is_a_fault(answer, cause):
    with pytest.raises(FetchError, match=cause):
        fetch(answer)


def test_a_closed_port_cannot_be_reached():
    with pytest.raises(FetchError, match="cannot be reached"):
        asyncio.run(get(f"http://127.0.0.1:{free_port()}/metrics"))
