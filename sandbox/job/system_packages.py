"""The system packages that a job's steps ask for, installed into a copy of the image.

No step gets root. This container sees only the packages' names, and nothing of the repo.
"""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path

from selfdebug.sandbox import files
from selfdebug.sandbox.install.access import Access
from selfdebug.sandbox.isolation.launch import LaunchSpec, Mount, User
from selfdebug.sandbox.isolation.session import SandboxPaths, Session, running
from selfdebug.sandbox.job.first_run import install_limits
from selfdebug.sandbox.stage import SYSTEM_PATH, TOOLS, Stage

MOST_PACKAGES = 200
# A mount point of ours would stay in the image, and pass its mode to later mounts there.
_EXCHANGE = "/dev/shm/sandbox"
_NAME = re.compile(r"[a-z0-9][a-z0-9+.-]{1,100}")
# A runner is Ubuntu, so the image may lack one of the names.
_INSTALL = """
get() { apt-get -qq -o APT::Sandbox::User=root "$@"; }
get update --error-on=any || exit
get install -- "$@" || for name; do get install -- "$name"; done
get clean
"""


def with_packages(stage: Stage, words: Sequence[str], access: Access, work: Path) -> str:
    """The id of an image that has them; the stage's own if they cannot be installed."""
    engine, options = stage.launcher.engine, stage.options
    names = sorted({word for word in words if _NAME.fullmatch(word)} - {"install"})[:MOST_PACKAGES]
    if not (engine and stage.image and names):
        return stage.image
    tag = f"selfdebug-packages:{hashlib.sha256(repr((stage.image, names)).encode()).hexdigest()}"
    if facts := engine.image(tag):
        return str(facts["Id"])
    options.say(f"Installing system packages: {', '.join(names)}")
    with files.temporary_folder(work) as folder:
        spec = LaunchSpec(
            argv=access.supervisor(stage, TOOLS),
            user=User(0, 0),
            limits=install_limits(options.limits),
            mounts=(Mount(stage.tools, TOOLS),),
            image=stage.image,
            changes_image=folder.name.removesuffix(files.TEMPORARY_SUFFIX),
        )
        paths = SandboxPaths(root="/", home="/", exchange=_EXCHANGE, tools=TOOLS, directory="/")
        env = access.with_proxy({"PATH": SYSTEM_PATH, "DEBIAN_FRONTEND": "noninteractive"})
        session = Session(stage.launcher, spec, paths, env, options.cancelled, access.channel)
        with running(session):
            done = session.run(["/bin/sh", "-c", _INSTALL, "sh", *names])
            if not (done.exit_code or done.stopped):
                return engine.commit(spec.changes_image, tag)
    cause = access.network_problem(done.output) or " ".join(done.output.split())[-200:]
    options.warn(f"Going on without the system packages: {cause}")
    return stage.image
