"""Picks the isolation. Running without one is never chosen for the user."""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

from selfdebug.sandbox.contract import Isolation, SandboxError
from selfdebug.sandbox.isolation.bubblewrap import find_bubblewrap
from selfdebug.sandbox.isolation.launch import Launcher
from selfdebug.sandbox.isolation.unconfined import Unconfined

UNAVAILABLE = {
    Isolation.AUTO: "No Docker engine answers and bubblewrap does not work here; start Docker "
    "or install bubblewrap. On the command line, `--sandbox none` runs a repo that you trust.",
    Isolation.DOCKER: "No Docker engine answers; start one (see `docker info`), "
    "or pass `--sandbox bubblewrap`.",
    Isolation.BUBBLEWRAP: "bubblewrap is missing or may not make namespaces; install it (0.5 or "
    "newer) and allow user namespaces, or pass `--sandbox docker`.",
}


@contextmanager
def open_launcher(
    wanted: Isolation, host_env: Mapping[str, str], cache: Path | None = None
) -> Iterator[Launcher]:
    if wanted in (Isolation.AUTO, Isolation.DOCKER):
        from selfdebug.sandbox.isolation.engine import find_engine

        if engine := find_engine(host_env, cache):
            with closing(engine):
                engine.remove_abandoned()
                yield engine
            return
    if wanted == Isolation.NONE:
        yield Unconfined()
    elif wanted != Isolation.DOCKER and (bubblewrap := find_bubblewrap(host_env)):
        yield bubblewrap
    else:
        raise SandboxError(UNAVAILABLE[wanted])
