"""A base image with Python, made on this machine so that no test needs a container registry."""

import fcntl
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

IMAGE = "selfdebug-test-base:bookworm"
SUITE = "bookworm"
PACKAGES = "python3,python3-venv,ca-certificates"


def base_image() -> str:
    """The image's name. The first call on a machine builds it, which takes a minute or two."""
    import docker

    client = docker.from_env(timeout=600)
    with (Path(tempfile.gettempdir()) / "selfdebug-test-base.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            if not client.images.list(IMAGE):
                _build(client)
        finally:
            client.close()
    return IMAGE


def _build(client):
    if not shutil.which("debootstrap"):
        pytest.skip("debootstrap is missing")
    with tempfile.TemporaryDirectory() as folder:
        root, archive = Path(folder, "root"), Path(folder, "root.tar")
        options = ["--variant=minbase", f"--include={PACKAGES}"]
        made = subprocess.run(
            ["debootstrap", *options, SUITE, root, *_mirror()], capture_output=True, text=True
        )
        if "only run as root" in made.stdout + made.stderr:
            pytest.skip("debootstrap needs root")
        assert made.returncode == 0, made.stdout[-2000:] + made.stderr
        skipped = ["--exclude=./var/cache/apt", "--exclude=./usr/share/doc", "--exclude=./dev/*"]
        subprocess.run(["tar", "-C", root, *skipped, "-cf", archive, "."], check=True)
        client.api.import_image(str(archive), *IMAGE.split(":"))


def _mirror():
    """The machine's own Debian mirror, or nothing for debootstrap's default."""
    for sources in [Path("/etc/apt/sources.list"), *sorted(Path("/etc/apt").glob("*.d/debian*"))]:
        text = sources.read_text() if sources.is_file() else ""
        if found := re.search(r"^(?:URIs:|deb) +(https?://\S+/debian)/?\s", text, re.MULTILINE):
            return [found[1]]
    return []
