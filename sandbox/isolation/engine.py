"""Isolation by a Docker engine, or by anything that serves its API."""

import hashlib
import io
import os
import re
import struct
import sys
import tarfile
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import docker
from docker.errors import DockerException, ImageNotFound
from docker.types import LogConfig
from docker.types import Mount as EngineMount

from selfdebug.sandbox.contract import Cancelled, Isolation, Limits, SandboxError
from selfdebug.sandbox.isolation.launch import (
    MEGABYTE,
    SPARE_PROCESSES,
    Channel,
    LaunchSpec,
    Mount,
    User,
    unprivileged_user,
)

STREAM_HEADER = struct.Struct("!BxxxI")
STDOUT = 1
# The errors of requests, which the SDK lets through, are OSErrors.
ENGINE_ERRORS = (DockerException, OSError)


class _ContainerChannel:
    """The channel to a supervisor that runs in a container."""

    def __init__(self, api: Any, name: str) -> None:
        self.name = name or f"selfdebug-{uuid.uuid4().hex[:16]}"
        self._api = api
        self._stream: Any = None
        self._socket: Any = None
        self._unread = bytearray()
        self._errors = b""

    def attach_and_start(self) -> None:
        streams = {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1}
        self._stream = self._api.attach_socket(self.name, streams)
        # Over a Unix socket the SDK hands out a read-only wrapper.
        self._socket = getattr(self._stream, "_sock", self._stream)
        self._api.start(self.name)

    def send(self, data: memoryview, seconds: float) -> int:
        self._socket.settimeout(seconds)
        try:
            return int(self._socket.send(data))
        except TimeoutError:
            return 0
        except OSError as error:
            raise EOFError from error

    def receive(self, seconds: float) -> bytes:
        self._socket.settimeout(seconds)
        try:
            data = self._socket.recv(1 << 20)
        except TimeoutError:
            return b""
        except OSError as error:
            raise EOFError from error
        if not data:
            raise EOFError
        self._unread += data
        return b"".join(self._whole_frames())

    def _whole_frames(self) -> Iterator[bytes]:
        while len(self._unread) >= STREAM_HEADER.size:
            stream, size = STREAM_HEADER.unpack_from(self._unread)
            end = STREAM_HEADER.size + size
            if len(self._unread) < end:
                return
            frame = bytes(self._unread[STREAM_HEADER.size : end])
            del self._unread[:end]
            if stream == STDOUT:
                yield frame
            else:
                self._errors = (self._errors + frame)[-4096:]

    def close(self) -> str:
        try:
            self._api.remove_container(self.name, v=True, force=True)
        except ENGINE_ERRORS:
            # It is gone, or the engine is already removing it.
            with suppress(*ENGINE_ERRORS):
                self._api.wait(self.name, timeout=30, condition="removed")
        finally:
            if self._stream is not None:
                # The response goes first: closed later, it would flush the closed stream.
                getattr(self._stream, "_response", self._stream).close()
                self._stream.close()
                self._socket.close()
        return self._errors.decode(errors="replace")


UNUSED_SECONDS = 7 * 24 * 3600


@dataclass(frozen=True)
class _PulledImages:
    """The images that we pulled, as only those are ours to remove.

    Each has a file with its name and id, dated by its last use.
    """

    folder: Path

    def add(self, name: str, image_id: str) -> None:
        with suppress(OSError):
            self.folder.mkdir(parents=True, exist_ok=True)
            self._file(name).write_text(f"{name} {image_id}")

    def used(self, name: str) -> None:
        with suppress(OSError):
            os.utime(self._file(name))

    def forget(self, name: str) -> None:
        self._file(name).unlink(missing_ok=True)

    def unused(self) -> Iterator[tuple[str, str]]:
        for file in self.folder.glob("*"):
            with suppress(OSError, ValueError):
                if file.stat().st_mtime < time.time() - UNUSED_SECONDS:
                    name, image_id = file.read_text().split()
                    yield name, image_id

    def _file(self, name: str) -> Path:
        return self.folder / hashlib.sha256(name.encode(errors="replace")).hexdigest()[:32]


# When selfdebug is itself a container of the engine, the engine knows its files by other paths.

# An engine mounts /etc/hostname from a folder that is named for the container.
_OWN_ID = re.compile(r"/([0-9a-f]{64})/(?:userdata/)?hostname /etc/hostname ")


def _own_volumes(api: Any) -> dict[Path, Path] | None:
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


LABEL = "selfdebug.sandbox"
"""On a service, its value is the name of its network, which is also that of the gateway."""
OWNER_LABEL = "selfdebug.owner"
OWNER_VARIABLE = "SELFDEBUG_SANDBOX_OWNER"
"""A caller that sets it in `host_env` can find its containers by OWNER_LABEL."""
EMPTY_IMAGE = "selfdebug-empty:1"
INSTALLER_CAPABILITIES = ("CHOWN", "DAC_OVERRIDE", "FOWNER", "SETUID", "SETGID", "KILL")
SUPERVISOR_MB = 96
ABANDONED_SECONDS = 3600
RUN_SECONDS = 120
# An internal network still reaches the host, unless the host has no address on it.
NO_HOST_ADDRESS = "com.docker.network.bridge.inhibit_ipv4"
# Before version 26, the engine passes an internal network's DNS queries to the host's resolver.
NO_OUTSIDE_NAMES = {"dns": ["127.0.0.1"], "dns_search": ["."]}


class Engine:
    isolation = Isolation.DOCKER

    def __init__(self, client: docker.DockerClient, owner: str, cache: Path | None) -> None:
        self._pulled = _PulledImages(cache / "images") if cache else None
        self._owner = {OWNER_LABEL: owner} if owner else {}
        self._client = client
        self.api: Any = client.api
        info = self.api.info()
        self._security = " ".join(info.get("SecurityOptions") or [])
        self._volumes = _own_volumes(self.api)
        self.is_in_machine = sys.platform != "linux" or "Desktop" in info.get("OperatingSystem", "")
        """Whether containers run in a virtual machine."""
        self.runs_host_programs = not self.is_in_machine and self._volumes is None
        self.is_snap = info.get("DockerRootDir", "").startswith("/var/snap/")

    @property
    def engine(self) -> "Engine":
        return self

    def close(self) -> None:
        self.api.close()

    def user(self, *, installing: bool) -> User:
        # A rootless engine maps its root to the caller, and others to ids we could not clean up.
        return User(0, 0) if installing and "rootless" in self._security else unprivileged_user()

    def rlimits(self, limits: Limits) -> dict[str, int]:
        return {"RLIMIT_CORE": 0}

    def image(self, name: str) -> dict[str, Any] | None:
        """What the engine knows of an image that it has."""
        if self._pulled:
            self._pulled.used(name)
        with explained(f"look up the image {name}"), suppress(ImageNotFound):
            return dict(self.api.inspect_image(name))
        return None

    def pull(
        self,
        name: str,
        *,
        login: bool = True,
        remedy: str = "check its name, and log in to its registry",
    ) -> Iterator[None]:
        """Pull an image, yielding at each step so that the caller may give up."""
        with explained(f"pull the image {name}", remedy):
            # None means the logins that Docker has stored.
            auth: dict[str, str] | None = None if login else {}
            for step in self.api.pull(name, auth_config=auth, stream=True, decode=True):
                if "error" in step:
                    raise DockerException(step["error"])
                yield
        if self._pulled and (facts := self.image(name)):
            self._pulled.add(name, facts["Id"])

    def commit(self, container: str, name: str) -> str:
        """The id of a new image, which is removed once unused, as those that we pull are."""
        with explained(f"make the image {name}"):
            # `api.commit` gives up after a minute, which is too soon for a toolchain.
            repo, tag = name.split(":")
            wanted = {"container": container, "repo": repo, "tag": tag}
            made = self.api.post(f"{self.api.base_url}/commit", params=wanted, json={}, timeout=900)
            made.raise_for_status()
            image_id = str(made.json()["Id"])
        if self._pulled:
            self._pulled.add(name, image_id)
        return image_id

    def remove_unused_images(self) -> Iterator[str]:
        """Those that we pulled, by name and without force, which spares any that others use."""
        assert self._pulled
        for name, image_id in self._pulled.unused():
            with suppress(*ENGINE_ERRORS):
                with suppress(ImageNotFound):
                    if self.api.inspect_image(name)["Id"] == image_id:
                        self.api.remove_image(name)
                        yield name
                self._pulled.forget(name)

    def is_podman(self) -> bool:
        with explained("tell its version"):
            return "podman" in str(self.api.version().get("Components")).lower()

    @contextmanager
    def private_network(self, name: str) -> Iterator[None]:
        """A network whose containers reach each other and nothing else."""
        with suppress(*ENGINE_ERRORS):
            self.api.prune_networks({"label": LABEL, "until": f"{ABANDONED_SECONDS}s"})
        try:
            with explained("make a network for `services`", "try `docker network prune`"):
                self.api.create_network(
                    name, "bridge", {NO_HOST_ADDRESS: "true"}, internal=True, labels={LABEL: ""}
                )
            yield
        finally:
            with suppress(*ENGINE_ERRORS):
                self.api.remove_network(name)

    def remove_abandoned(self) -> None:
        """A container removes itself when we die, unless it has yet to start or is a service."""
        listed = []
        with suppress(*ENGINE_ERRORS):
            listed = self.api.containers(all=True, filters={"label": LABEL})
        names = {name.lstrip("/") for found in listed for name in found["Names"] or ()}
        networks = {found["Labels"][LABEL] for found in listed} - names - {""}
        for found in listed:
            is_old = found["Created"] < time.time() - ABANDONED_SECONDS
            if found["Labels"][LABEL] in networks or (is_old and found["State"] == "created"):
                with suppress(*ENGINE_ERRORS):
                    self.api.remove_container(found["Id"], v=True, force=True)
        for network in networks:
            with suppress(*ENGINE_ERRORS):
                self.api.remove_network(network)

    def start(self, spec: LaunchSpec) -> Channel:
        channel = _ContainerChannel(self.api, spec.gateway_of or spec.changes_image)
        try:
            with explained("start a container"):
                self.api.create_container(
                    spec.image or self._empty_image(),
                    name=channel.name,
                    entrypoint=list(spec.argv),
                    user=f"{spec.user.uid}:{spec.user.gid}",
                    working_dir="/",
                    hostname=None if spec.behind_gateway else "sandbox",
                    # Attached, its input closes when our connection does, however we end.
                    stdin_open=True,
                    detach=False,
                    # Podman's forced removal sends this, then waits; process 1 ignores SIGTERM.
                    stop_signal="SIGKILL",
                    labels={LABEL: "", **self._owner},
                    healthcheck={"test": ["NONE"]},
                    use_config_proxy=False,
                    host_config=self._host_config(spec),
                )
                channel.attach_and_start()
        except BaseException:
            channel.close()
            raise
        return channel

    def run(
        self, spec: LaunchSpec, cancelled: Callable[[], bool] = lambda: False
    ) -> tuple[bytes, str]:
        """The output and the errors of a short command that needs no supervisor."""
        channel = self.start(spec)
        output, deadline = b"", time.monotonic() + RUN_SECONDS
        try:
            with suppress(EOFError):
                while time.monotonic() < deadline and len(output) < MEGABYTE:
                    if cancelled():
                        raise Cancelled
                    output += channel.receive(0.1)
        finally:
            errors = channel.close()
        return output, errors

    def _host_config(self, spec: LaunchSpec) -> object:
        memory = (spec.limits.memory_mb + spec.tree_mb + SUPERVISOR_MB) * MEGABYTE
        return self.api.create_host_config(
            auto_remove=True,
            init=False,
            read_only=not spec.changes_image,
            cap_drop=["ALL"],
            cap_add=list(INSTALLER_CAPABILITIES) if spec.changes_image else None,
            # SELinux denies unlabelled mounts, and the host's folders are not ours to relabel.
            security_opt=["no-new-privileges", "label=disable"],
            userns_mode="host" if "name=userns" in self._security else None,
            **_network(spec),
            mem_limit=memory,
            memswap_limit=memory,
            pids_limit=spec.limits.processes + SPARE_PROCESSES,
            log_config=LogConfig(type="none"),
            tmpfs={
                folder: f"rw,exec,nosuid,nodev,mode=1777,size={size_mb}m"
                for folder, size_mb in spec.scratch_mb.items()
            },
            mounts=[
                EngineMount(
                    mount.inside,
                    str(engine_path(mount.host, self._volumes)),
                    "bind",
                    read_only=not mount.writable,
                )
                for mount in spec.mounts
            ],
        )

    def _empty_image(self) -> str:
        if not self.image(EMPTY_IMAGE):
            archive = io.BytesIO()
            tarfile.open(fileobj=archive, mode="w").close()
            self.api.import_image_from_data(archive.getvalue(), *EMPTY_IMAGE.split(":"))
        return EMPTY_IMAGE


def _network(spec: LaunchSpec) -> dict[str, object]:
    if spec.behind_gateway:
        return {"network_mode": f"container:{spec.behind_gateway}"}
    if spec.gateway_of:
        any_port = {"net.ipv4.ip_unprivileged_port_start": "0"}
        return {"network_mode": spec.gateway_of, "sysctls": any_port, **NO_OUTSIDE_NAMES}
    return {"network_mode": "none"}


def find_engine(host_env: Mapping[str, str], cache: Path | None = None) -> Engine | None:
    """The engine that the docker command would use, or else the user's own Podman.

    The images that it pulls are noted in `cache`.
    """
    environments = [dict(host_env)]
    podman = Path(host_env.get("XDG_RUNTIME_DIR", "/run"), "podman/podman.sock")
    if "DOCKER_HOST" not in host_env:
        environments.append({"DOCKER_HOST": f"unix://{podman}"})
    for environment in environments:
        with suppress(*ENGINE_ERRORS):
            client = docker.from_env(environment=environment)
            return Engine(client, host_env.get(OWNER_VARIABLE, ""), cache)
    return None


@contextmanager
def explained(
    action: str, remedy: str = "check `docker info`, or try `--sandbox bubblewrap`"
) -> Iterator[None]:
    try:
        yield
    except ENGINE_ERRORS as error:
        cause = " ".join(str(getattr(error, "explanation", None) or error).split())[:300]
        raise SandboxError(f"Docker could not {action} ({cause}); {remedy}.") from error


SHELL = "/bin/sh"
SHELL_FOLDERS = ("/bin", "/lib", "/lib64", "/usr/bin", "/usr/lib", "/usr/lib64", "/nix/store")
SNAP_REMEDY = "Docker from snap refuses `no-new-privileges`, so install it from apt instead"


def try_container(engine: Engine, cache: Path | None) -> None:
    """Raises if the engine cannot start a container like ours. Nothing is pulled for this."""
    folders = [*map(Path, SHELL_FOLDERS)] if engine.runs_host_programs else []
    mounts = [Mount(folder.resolve(), str(folder)) for folder in folders if folder.exists()]
    if cache:
        with suppress(OSError):
            cache.mkdir(parents=True, exist_ok=True)
            mounts.append(Mount(cache.resolve(), "/cache"))
    user = engine.user(installing=False)
    spec = LaunchSpec(
        argv=(SHELL, "-c", "echo ok"), user=user, limits=Limits(), mounts=tuple(mounts)
    )
    try:
        output, errors = engine.run(spec)
    except SandboxError as error:
        # With no shell to mount, getting as far as missing it is all that can be shown.
        if not folders and SHELL in str(error):
            return
        raise
    if output.strip() != b"ok":
        cause = " ".join(errors.split())[-300:] or "it ended with no message"
        remedy = SNAP_REMEDY if engine.is_snap else "check `docker info`"
        raise SandboxError(f"Docker could not start a container ({cause}); {remedy}.")
