"""Images made on this machine, so that no test needs a container registry."""

import fcntl
import hashlib
import re
import shutil
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

IMAGE = "selfdebug-test-base:bookworm"
SUITE = "bookworm"
PACKAGES = "python3,python3-venv,ca-certificates"
# Unpacked rather than installed, and without the JIT compiler, which saves most of the time.
POSTGRES_DOCKERFILE = """
RUN apt-get update -qq \\
 && apt-get install -qq --download-only --no-install-recommends postgresql-15 \\
 && cd /var/cache/apt/archives && rm -f libllvm* libz3* *perl* locales* \\
 && for deb in *.deb; do dpkg-deb --fsys-tarfile $deb | tar -xC / --keep-directory-symlink; done \\
 && rm -rf *.deb /var/lib/apt/lists/* /usr/lib/postgresql/15/lib/llvmjit* \\
 && useradd --system postgres \\
 && install -d -o postgres /var/lib/postgresql/data /var/run/postgresql
ENV PATH=/usr/lib/postgresql/15/bin:/usr/sbin:/usr/bin PGDATA=/var/lib/postgresql/data
COPY start /start
VOLUME /var/lib/postgresql/data
EXPOSE 5432
STOPSIGNAL SIGINT
ENTRYPOINT ["sh", "-e", "/start"]
"""
# As in the public image, it starts as root, and sets a new database up through a first server
# that already satisfies pg_isready while it listens on no port.
POSTGRES_START = """
if [ "$(id -u)" = 0 ]; then
    chown postgres "$PGDATA" && chmod 700 "$PGDATA"
    exec setpriv --reuid postgres --regid postgres --clear-groups sh -e "$0"
fi
if [ ! -s "$PGDATA/PG_VERSION" ]; then
    : "${POSTGRES_PASSWORD:?a new database needs a password}" "${POSTGRES_USER:=postgres}"
    echo "$POSTGRES_PASSWORD" > /tmp/password
    initdb -U "$POSTGRES_USER" --pwfile /tmp/password -E UTF8 --auth trust
    echo "host all all all scram-sha-256" >> "$PGDATA/pg_hba.conf"
    pg_ctl -w -o "-c listen_addresses=''" start
    [ "${POSTGRES_DB:=$POSTGRES_USER}" = postgres ] || createdb -U "$POSTGRES_USER" "$POSTGRES_DB"
    pg_ctl -w -m fast stop
fi
exec postgres -c listen_addresses='*' -c jit=off
"""


def base_image() -> str:
    """The image's name. The first call on a machine builds it, which takes a minute or two."""
    return _once(IMAGE, _build)


def postgres_image() -> str:
    return derived_image("postgres", POSTGRES_DOCKERFILE, {"start": POSTGRES_START})


def derived_image(name, dockerfile, files) -> str:
    """An image built on the base image, once for each content."""
    files = {**files, "Dockerfile": f"FROM {base_image()}\n{dockerfile}"}
    tag = f"selfdebug-test-{name}:{hashlib.sha256(repr(files).encode()).hexdigest()[:12]}"

    def build(client):
        with tempfile.TemporaryDirectory() as folder:
            for path, text in files.items():
                Path(folder, path).write_text(text)
            client.images.build(path=folder, tag=tag, network_mode="host", rm=True, forcerm=True)

    return _once(tag, build)


def _once(image, build):
    import docker

    lock_file = Path(tempfile.gettempdir(), image.partition(":")[0] + ".lock")
    with closing(docker.from_env(timeout=600)) as client, lock_file.open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not client.images.list(image):
            build(client)
    return image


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
