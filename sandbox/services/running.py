"""The services of one sandbox, from their network's creation to its removal."""

import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from selfdebug.sandbox.contract import Cancelled, Changes, Completed, Sandbox, SandboxError
from selfdebug.sandbox.files import remove_tree, temporary_folder
from selfdebug.sandbox.isolation.engine import Engine
from selfdebug.sandbox.services.container import Container
from selfdebug.sandbox.services.gateway import Gateway
from selfdebug.sandbox.services.plan import Plan
from selfdebug.sandbox.stage import Stage

SHORTEST_PAUSE, LONGEST_PAUSE = 0.05, 1.0


class Services:
    def __init__(
        self, stage: Stage, plans: Sequence[Plan], gateway: Gateway, network: str, work: Path
    ) -> None:
        assert isinstance(stage.launcher, Engine)
        self.network = network
        self._engine, self._options = stage.launcher, stage.options
        self._plans, self._gateway = plans, gateway
        self._containers: list[Container] = []
        # Both belong to the environment, so that its later sandboxes start quickly too.
        self._saved, self._tried_saving = work / "volumes", work / "volumes-tried"

    def start(self) -> None:
        """Replace the services by new ones, in which no test has left anything.

        Most of a database's first start goes on setting up its volume. So volumes are copied once,
        before any test has run, and later containers start from that copy.
        """
        # With no way to tell that a service is up, its volume might be copied half made.
        can_tell = [bool(plan.health or plan.ports) for plan in self._plans if plan.volumes]
        if can_tell and all(can_tell) and self._claim_saving():
            self._launch(None)
            self._save()
        if self._saved.exists():
            with suppress(SandboxError):
                self._launch(self._saved)
                return
            remove_tree(self._saved)
        self._launch(None)

    def check_alive(self) -> None:
        for container in self._containers:
            container.check_alive()

    def close(self) -> None:
        while self._containers:
            self._containers[-1].remove()
            self._containers.pop()

    def _launch(self, saved: Path | None) -> None:
        limits, old = self._options.limits, self._containers
        new = [Container(self._engine, plan, self.network, limits) for plan in self._plans]
        self._containers = old + new
        # A container takes its host name only once started, so the two may overlap until then.
        with ThreadPoolExecutor() as pool:
            for container in old:
                pool.submit(container.remove)
            for container in new:
                container.create(saved)
        self._containers = new
        for container in new:
            container.start()
        waiting, started = new, time.monotonic()
        while waiting := [one for one in waiting if not one.is_ready(self._gateway.accepts)]:
            waited = time.monotonic() - started
            if self._options.cancelled():
                raise Cancelled
            if waited > limits.service_seconds:
                raise waiting[0].not_ready()
            time.sleep(min(max(waited / 20, SHORTEST_PAUSE), LONGEST_PAUSE))

    def _claim_saving(self) -> bool:
        with suppress(OSError):
            self._tried_saving.mkdir()
            return True
        return False

    def _save(self) -> None:
        with suppress(SandboxError, OSError), temporary_folder(self._saved.parent) as folder:
            if all(one.save(folder) for one in self._containers if one.plan.volumes):
                folder.rename(self._saved)


class Served:
    """A sandbox whose reset also takes back what its commands did to its services."""

    def __init__(self, sandbox: Sandbox, services: Services) -> None:
        self.root, self.tools = sandbox.root, sandbox.tools
        self._sandbox, self._services = sandbox, services
        self._used = False

    def reset(self, changes: Changes) -> None:
        self._sandbox.reset(changes)
        if self._used:
            self._services.start()
            self._used = False

    def run(
        self,
        argv: Sequence[str],
        *,
        env: Mapping[str, str] | None = None,
        request: bytes = b"",
        seconds: float | None = None,
    ) -> Completed:
        self._used = True
        done = self._sandbox.run(argv, env=env, request=request, seconds=seconds)
        # Failures for want of a service say nothing about the code.
        self._services.check_alive()
        return done


@contextmanager
def running_services(stage: Stage, plans: Sequence[Plan], work: Path) -> Iterator[Services]:
    engine, network = stage.launcher, f"selfdebug-{uuid.uuid4().hex[:16]}"
    assert isinstance(engine, Engine)
    stage.options.say(f"Starting services: {', '.join(plan.service.name for plan in plans)}")
    with ExitStack() as held:
        held.enter_context(engine.private_network(network))
        gateway = held.enter_context(closing(Gateway(stage, network)))
        gateway.route(plans)
        services = held.enter_context(closing(Services(stage, plans, gateway, network, work)))
        services.start()
        yield services
