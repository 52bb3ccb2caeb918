"""Answers each line of JSON on standard input with one line, until the input closes.

The first line lists routes as [local port, host, port]. Each later one is a [host, port], and the
answer says whether it accepts a connection.
"""

from __future__ import annotations

import asyncio
import json
import socket
import sys
import threading
from contextlib import closing, suppress
from functools import partial

CHUNK = 1 << 16
BACKLOG = 1024
PROBE_SECONDS = 1


def main() -> None:
    loop = asyncio.new_event_loop()
    for local, host, port in json.loads(sys.stdin.readline()):
        loop.run_until_complete(_listen(local, host, port))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    print("true", flush=True)
    for line in sys.stdin:
        print(json.dumps(_accepts(*json.loads(line))), flush=True)


def _accepts(host: str, port: int) -> bool:
    with socket.socket() as probe, suppress(OSError):
        probe.settimeout(PROBE_SECONDS)
        probe.connect((host, port))
        return True
    return False


async def _listen(local: int, host: str, port: int) -> None:
    relay = partial(_relay, host, port)
    await asyncio.start_server(relay, "127.0.0.1", local, backlog=BACKLOG)
    # Engines differ in whether a container's loopback has IPv6.
    with suppress(OSError):
        await asyncio.start_server(relay, "::1", local, backlog=BACKLOG)


async def _relay(
    host: str, port: int, from_test: asyncio.StreamReader, to_test: asyncio.StreamWriter
) -> None:
    with closing(to_test), suppress(OSError):
        from_service, to_service = await asyncio.open_connection(host, port, family=socket.AF_INET)
        with closing(to_service):
            await asyncio.gather(_copy(from_test, to_service), _copy(from_service, to_test))


async def _copy(source: asyncio.StreamReader, target: asyncio.StreamWriter) -> None:
    try:
        while data := await source.read(CHUNK):
            target.write(data)
            await target.drain()
        target.write_eof()
    except OSError:
        target.close()
