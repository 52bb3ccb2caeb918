"""The port is served by a thread, since the supervisor ends every process after each command."""

from __future__ import annotations

import asyncio
import threading
from contextlib import closing, suppress
from importlib import import_module

PORT = 3128
SOCKET = "/opt/sandbox/proxy"
BACKLOG = 1024


def main() -> None:
    loop = asyncio.new_event_loop()
    loop.run_until_complete(asyncio.start_server(_relay, "127.0.0.1", PORT, backlog=BACKLOG))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    # The other packages have these names only inside.
    import_module("selfdebug_supervisor.serve").main()


async def _relay(from_install: asyncio.StreamReader, to_install: asyncio.StreamWriter) -> None:
    with closing(to_install), suppress(OSError):
        from_proxy, to_proxy = await asyncio.open_unix_connection(SOCKET)
        with closing(to_proxy):
            await asyncio.gather(_copy(from_install, to_proxy), _copy(from_proxy, to_install))


async def _copy(source: asyncio.StreamReader, target: asyncio.StreamWriter) -> None:
    try:
        while data := await source.read(1 << 16):
            target.write(data)
            await target.drain()
        target.write_eof()
    except OSError:
        target.close()
