"""What a list of services must satisfy, whether it comes from the config or from a workflow."""

import re
from collections.abc import Sequence

from selfdebug.sandbox.contract import Service

MOST_SERVICES = 10
MOST_PORTS = 32
NAME = r"^[A-Za-z0-9_][A-Za-z0-9_-]{0,62}$"
IMAGE = r"^[A-Za-z0-9][A-Za-z0-9_./:@-]{0,511}$"
OWN_NAMES = ("localhost", "sandbox")


def first_problem(services: Sequence[Service]) -> str:
    """Why these cannot run side by side, or nothing if they can."""
    if len(services) > MOST_SERVICES:
        return f"{len(services)} services are more than the {MOST_SERVICES} allowed"
    names = set(OWN_NAMES)
    owners: dict[int, str] = {}
    for service in services:
        name = service.name
        if not re.fullmatch(NAME, name):
            return f"the service name {name[:70]!r} should be up to 63 letters, digits, - and _"
        if name.lower() in names:
            return f"the service name {name!r} is taken"
        names.add(name.lower())
        if not re.fullmatch(IMAGE, service.image):
            return f"the service {name} needs an image's name, not {service.image[:70]!r}"
        if len(service.ports) > MOST_PORTS:
            return f"the service {name} has more than {MOST_PORTS} ports"
        for local, port in service.ports.items():
            if not (0 < local < 65536 and 0 < port < 65536):
                return f"the ports of the service {name} should be from 1 to 65535"
            if owners.setdefault(local, name) != name:
                return f"the services {owners[local]} and {name} both want localhost:{local}"
    return ""
