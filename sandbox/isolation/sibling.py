"""When selfdebug is itself a container of the engine, the engine knows its files by other paths."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from selfdebug.sandbox.contract import SandboxError
from selfdebug.sandbox.isolation.attached import ENGINE_ERRORS

# An engine mounts /etc/hostname from a folder that is named for the container.
_OWN_ID = re.compile(r"/([0-9a-f]{64})/(?:userdata/)?hostname /etc/hostname ")


def own_volumes(api: Any) -> dict[Path, Path] | None:
    """From our path of each mount to the engine's. None unless this engine runs us."""
    with suppress(*ENGINE_ERRORS):
        if found := _OWN_ID.search(Path("/proc/self/mountinfo").read_text(errors="replace")):
            mounts = api.inspect_container(found[1])["Mounts"]
            return {Path(m["Destination"]): Path(m["Source"]) for m in mounts if m.get("Source")}
    return None


def engine_path(path: Path, volumes: Mapping[Path, Path] | None) -> Path:
    if volumes is None:
        return path
    for folder in (path, *path.parents):
        if folder in volumes:
            return volumes[folder] / path.relative_to(folder)
    raise SandboxError(
        f"selfdebug runs in a container, and the engine cannot see its {path}; "
        "put SELFDEBUG_HOME, and any folder of packages, on a volume."
    )
