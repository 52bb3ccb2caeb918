"""Messages between the host and the supervisor: two lengths, a JSON object, then raw bytes."""

from __future__ import annotations

import json
import struct
from collections.abc import Callable, Mapping
from typing import Any

LENGTHS = struct.Struct("!IQ")


def encode(fields: Mapping[str, object], body: bytes = b"") -> bytes:
    head = json.dumps(fields).encode()
    return LENGTHS.pack(len(head), len(body)) + head + body


def decode(read: Callable[[int], bytes], limit: int) -> tuple[dict[str, Any], bytes]:
    """Take one message from `read`, which returns exactly as many bytes as it is asked for."""
    head_size, body_size = LENGTHS.unpack(read(LENGTHS.size))
    if head_size + body_size > limit:
        raise ValueError("the message is too large")
    fields = json.loads(read(head_size))
    if not isinstance(fields, dict):
        raise ValueError("the message is not an object")
    return fields, read(body_size)
