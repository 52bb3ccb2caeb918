"""A job's services, and the image that it runs in."""

import re
import shlex
from collections.abc import Iterator
from typing import Any

from selfdebug.bot.evidence.workflows.document import Table, items, mapping, text
from selfdebug.bot.evidence.workflows.expressions import Scope, fill, unknown_in
from selfdebug.bot.evidence.workflows.job import Gap, Origin, Sourced
from selfdebug.bot.yamlfile import Value
from selfdebug.sandbox.contract import Service

MAX_SERVICES = 10
_PORTS = re.compile(r"(?:(?:[\d.]+:)?(\d{1,5}):)?(\d{1,5})(?:/tcp)?")
_IGNORED_OPTIONS = ("--health-", "--name", "--hostname")


def read_services(
    job: Table, scope: Scope, origin: Origin, gaps: list[Gap]
) -> Iterator[Sourced[Service]]:
    declared = job.get("services")
    if isinstance(declared, str):
        gaps.append(Gap("the services are computed", origin))
    for place, (name, value) in enumerate(mapping(declared).items()):
        if place == MAX_SERVICES:
            gaps.append(Gap(f"only {MAX_SERVICES} services are read", origin))
            return
        doubts: list[str] = []
        if service := _service(name, _as_table(value), scope, doubts):
            yield Sourced(service, origin)
        gaps += (Gap(f"service {name}: {doubt}", origin) for doubt in doubts)


def read_image(job: Table, scope: Scope, origin: Origin, gaps: list[Gap]) -> Sourced[str] | None:
    doubts: list[str] = []
    image = _image(_as_table(job.get("container")), scope, doubts)
    gaps += (Gap(f"the container: {doubt}", origin) for doubt in doubts)
    return Sourced(image, origin) if image else None


def job_context(services: tuple[Sourced[Service], ...]) -> dict[str, Any]:
    """For `job.services.NAME.ports[PORT]`."""
    return {
        each.value.name: {"ports": {str(own): str(port) for port, own in each.value.ports.items()}}
        for each in services
    }


def _as_table(value: Value) -> Table:
    return {"image": value} if isinstance(value, str) else mapping(value)


def _image(container: Table, scope: Scope, doubts: list[str]) -> str:
    image = fill(text(container.get("image")), scope).strip()
    if what := unknown_in(image):
        doubts.append(f"its image depends on {what}")
        return ""
    unused = [
        key for key in ("credentials", "volumes", "command", "entrypoint") if key in container
    ]
    doubts += (f"`{key}` is left out" for key in unused if image)
    return image


def _service(name: str, container: Table, scope: Scope, doubts: list[str]) -> Service | None:
    """GitHub starts no service whose image is empty."""
    if not (image := _image(container, scope, doubts)):
        return None
    env = {key: fill(text(value), scope) for key, value in mapping(container.get("env")).items()}
    published = [fill(text(port), scope) for port in items(container.get("ports"))]
    health = ""
    for option, value in _options(fill(text(container.get("options")), scope), doubts):
        if option == "--health-cmd":
            health = value
        elif option in ("-e", "--env") and "=" in value:
            key, _, env[key] = value.partition("=")
        elif option in ("-p", "--publish"):
            published.append(value)
        elif not option.startswith(_IGNORED_OPTIONS):
            doubts.append(f"the option {option} is left out")
    if what := unknown_in(health):
        doubts.append(f"its health check depends on {what}")
        health = ""
    doubts += (f"{key} depends on {unknown_in(v)}" for key, v in env.items() if unknown_in(v))
    ports = {}
    for port in published:
        if found := _PORTS.fullmatch(port.strip()):
            ports[int(found[1] or 0) or int(found[2])] = int(found[2])
        else:
            doubts.append(f"the port {port} is not understood")
    known = {key: value for key, value in env.items() if not unknown_in(value)}
    return Service(name=name, image=image, env=known, ports=ports, health=health)


def _options(line: str, doubts: list[str]) -> Iterator[tuple[str, str]]:
    try:
        words = shlex.split(line)
    except ValueError:
        doubts.append("its options have an unclosed quote")
        return
    for word, following in zip(words, [*words[1:], ""], strict=False):
        if word.startswith("-"):
            option, equals, value = word.partition("=")
            yield option, value if equals else following
