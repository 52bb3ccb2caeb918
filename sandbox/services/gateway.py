"""The host's side of the container whose network a sandbox shares.

It outlasts the sandbox's own container, which a test can take down. It also ends with selfdebug,
however that ends, and so tells a later run which services were abandoned.
"""

import json
import time
from collections.abc import Sequence

from selfdebug.sandbox.contract import Cancelled, Limits, SandboxError
from selfdebug.sandbox.isolation.launch import Cell, Channel
from selfdebug.sandbox.services.plan import Plan
from selfdebug.sandbox.stage import Layout, Stage

LIMITS = Limits(memory_mb=128, processes=64)
ANSWER_SECONDS = 120
POLL_SECONDS = 0.1


class Gateway:
    def __init__(self, stage: Stage, name: str) -> None:
        """`name` is that of its container, and of the network."""
        self._cancelled = stage.options.cancelled
        layout = Layout(stage)
        self._channel: Channel = stage.launcher.start(
            Cell(
                argv=stage.program("selfdebug_gateway", layout.tools),
                user=stage.launcher.user(installing=False),
                limits=LIMITS,
                mounts=layout.mounts,
                image=stage.image,
                gateway_of=name,
            )
        )

    def close(self) -> None:
        self._channel.close()

    def route(self, plans: Sequence[Plan]) -> None:
        self._ask([(at, plan.host, to) for plan in plans for at, to in plan.service.ports.items()])

    def accepts(self, host: str, port: int) -> bool:
        return self._ask((host, port))

    def _ask(self, question: object) -> bool:
        unsent, answer = memoryview(json.dumps(question).encode() + b"\n"), b""
        deadline = time.monotonic() + ANSWER_SECONDS
        try:
            while not answer.endswith(b"\n"):
                if self._cancelled():
                    raise Cancelled
                if time.monotonic() > deadline:
                    raise EOFError
                if unsent:
                    unsent = unsent[self._channel.send(unsent, POLL_SECONDS) :]
                else:
                    answer += self._channel.receive(POLL_SECONDS)
        except EOFError:
            raise SandboxError(
                "The container that leads localhost to the services stopped; check `docker info`, "
                "and the ports under `services` in the config.",
                self._channel.close(),
            ) from None
        return answer == b"true\n"
