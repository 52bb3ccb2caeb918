"""The line to a supervisor that runs in a container."""

import struct
import uuid
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from docker.errors import DockerException

STREAM_HEADER = struct.Struct("!BxxxI")
STDOUT = 1
# The errors of requests, which the SDK lets through, are OSErrors.
ENGINE_ERRORS = (DockerException, OSError)


class ContainerChannel:
    def __init__(self, api: Any, name: str) -> None:
        self.name = name or f"selfdebug-{uuid.uuid4().hex[:16]}"
        self._api = api
        self._stream: Any = None
        self._socket: Any = None
        self._unread = bytearray()
        self._errors = b""

    def attach_and_start(self) -> None:
        streams = {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1}
        self._stream = self._api.attach_socket(self.name, streams)
        # Over a Unix socket the SDK hands out a read-only wrapper.
        self._socket = getattr(self._stream, "_sock", self._stream)
        self._api.start(self.name)

    def send(self, data: memoryview, seconds: float) -> int:
        self._socket.settimeout(seconds)
        try:
            return int(self._socket.send(data))
        except TimeoutError:
            return 0
        except OSError as error:
            raise EOFError from error

    def receive(self, seconds: float) -> bytes:
        self._socket.settimeout(seconds)
        try:
            data = self._socket.recv(1 << 20)
        except TimeoutError:
            return b""
        except OSError as error:
            raise EOFError from error
        if not data:
            raise EOFError
        self._unread += data
        return b"".join(self._whole_frames())

    def _whole_frames(self) -> Iterator[bytes]:
        while len(self._unread) >= STREAM_HEADER.size:
            stream, size = STREAM_HEADER.unpack_from(self._unread)
            end = STREAM_HEADER.size + size
            if len(self._unread) < end:
                return
            frame = bytes(self._unread[STREAM_HEADER.size : end])
            del self._unread[:end]
            if stream == STDOUT:
                yield frame
            else:
                self._errors = (self._errors + frame)[-4096:]

    def close(self) -> str:
        try:
            self._api.remove_container(self.name, v=True, force=True)
        except ENGINE_ERRORS:
            # It is gone, or the engine is already removing it.
            with suppress(*ENGINE_ERRORS):
                self._api.wait(self.name, timeout=30, condition="removed")
        finally:
            if self._stream is not None:
                # The response goes first: closed later, it would flush the closed stream.
                getattr(self._stream, "_response", self._stream).close()
                self._stream.close()
                self._socket.close()
        return self._errors.decode(errors="replace")
