"""The runner that a job's steps find: its folders, variables and programs."""

import re
import shlex
import shutil
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from selfdebug.sandbox import files
from selfdebug.sandbox.contract import RUNNER_VARIABLES
from selfdebug.sandbox.install.access import Access
from selfdebug.sandbox.stage import EXCHANGE, LOCALE, MACHINE, SYSTEM_PATH, Layout, Stage

DOWNLOADS = "/opt/sandbox/downloads"
FOLDERS = ("repo", "home", "python", "temp", "tmp")
DATE = "SELFDEBUG_DATE"
SYSTEM_PACKAGES = "temp/system-packages"

_WRITING = threading.Lock()
"""An environment's sandboxes open in several threads, and share its programs."""

_INSTALLS_NOTHING = """
case " $* " in *" install "*) echo "$@" >>"$RUNNER_TEMP/system-packages"; esac
echo "${0##*/}: left out, as steps have no root here"
"""
# Each Python that the job names is on PATH, with the reporter in it. uv need not manage its own.
_UV = """
[ "$1 $2" = "python install" ] && exit
unset UV_MANAGED_PYTHON UV_PYTHON_PREFERENCE
for word; do
    shift
    case $word in --managed-python) ;; *only-managed) set -- "$@" "${word%only-managed}system" ;;
    *) set -- "$@" "$word"; esac
done
# As a variable, the date would reach `uv sync` and `uv lock`, and so the lock file.
case "$SELFDEBUG_DATE $1 $2" in ?*" pip install" | ?*" tool run" | ?*" tool install")
    one=$1 two=$2
    case "$*" in *--exclude-newer*) ;; *) [ "$UV_EXCLUDE_NEWER" ] || {
        shift 2; set -- "$one" "$two" --exclude-newer "$SELFDEBUG_DATE" "$@"; }
    esac
esac
[ -x "$HOME/.local/uv/bin/uv" ] && exec "$HOME/.local/uv/bin/uv" "$@"
exec OUR_UV "$@"
"""
_STAND_INS = {
    "sudo": 'while case $1 in -*) ;; *) false; esac; do shift; done; exec env "$@"',
    **dict.fromkeys(("apt", "apt-get"), _INSTALLS_NOTHING),
    **dict.fromkeys(("add-apt-repository", "apt-key", "locale-gen", "update-locale"), ":"),
    # The toolchains that the job names are in place before its first step.
    "rustup": ":",
    "uv": _UV,
    "uvx": 'exec "${0%/*}/uv" tool run "$@"',
    "pipx": 'exec "${0%/*}/uvx" --no-config '
    '--python "${pythonLocation:-$VIRTUAL_ENV}/bin/python" pipx "$@"',
}


@dataclass(frozen=True)
class Places:
    """As commands see them. They are the same in every run, as installs write them into files."""

    machine: str = MACHINE
    """Holds FOLDERS: all that steps write, and that later runs start from."""
    exchange: str = EXCHANGE
    downloads: str = DOWNLOADS
    tmp: str = "/tmp"

    @property
    def root(self) -> str:
        return f"{self.machine}/repo"

    @property
    def home(self) -> str:
        return f"{self.machine}/home"

    @property
    def temp(self) -> str:
        return f"{self.machine}/temp"

    @property
    def wheels(self) -> str:
        return f"{self.downloads}/wheels"

    @classmethod
    def below(cls, folder: str, kept: Path) -> "Places":
        """With no isolation. `folder` is outside the cache, whose parents may hold settings."""
        return cls(f"{folder}/job", f"{folder}/exchange", f"{kept}/downloads", f"{folder}/job/tmp")

    def python(self, version: str = "default") -> str:
        return f"{self.machine}/python/{version}"


def put_programs(stage: Stage, layout: Layout, work: Path) -> str:
    """The folder of the programs that a runner has and a sandbox lacks."""
    folder = work / "programs"
    with _WRITING:
        uv = _put_uv(stage, layout, work)
        if not folder.exists():
            for name, script in _STAND_INS.items():
                text = f"#!/bin/sh\n{script}\n".replace("OUR_UV", shlex.quote(uv))
                files.write_file(files.make_folder(folder) / name, text.encode(), executable=True)
    return layout.put(folder, "/opt/sandbox/programs")


def _put_uv(stage: Stage, layout: Layout, folder: Path) -> str:
    """Where commands find the uv that we depend on."""
    from uv import find_uv_bin

    program = Path(find_uv_bin()).resolve()
    if stage.image:
        # If we run in a container ourselves, the engine sees none of our files but the cache.
        program, original = folder / "uv", program
        if not program.exists():
            shutil.copy(original, program)
    return layout.put(program, "/opt/sandbox/uv")


def variables(stage: Stage, places: Places, programs: str, venv: str) -> dict[str, str]:
    """What every command starts with. Steps have no `venv`, but Pythons of their own."""
    host_env = stage.options.host_env
    pythons = map(places.python, stage.pythons)
    path = [
        venv and f"{venv}/bin",
        # Debian's Python keeps its scripts in `local`.
        *(f"{python}/{part}" for python in pythons for part in ("bin", "local/bin")),
        f"{places.home}/.local/bin",
        programs,
        *map(str, stage.kit.tools.path if stage.kit.tools else ()),
        venv and str(Path(stage.interpreter.executable).parent),
        (stage.image_env if stage.is_isolated else host_env).get("PATH", SYSTEM_PATH),
    ]
    active = {
        "VIRTUAL_ENV": venv,
        "UV_PROJECT_ENVIRONMENT": venv,
        "UV_PYTHON": f"{venv}/bin/python",
        "POETRY_VIRTUALENVS_CREATE": "false",
    }
    return {
        **stage.image_env,
        **(active if venv else _runner_variables(stage, places)),
        "PATH": ":".join(filter(None, path)),
        "HOME": places.home,
        "TMPDIR": places.tmp,
        "USER": "sandbox",
        "LANG": "C.UTF-8",
        **{name: value for name, value in host_env.items() if LOCALE.fullmatch(name)},
        "RUNNER_TEMP": places.temp,
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        "PIP_NO_INPUT": "1",
        "PIP_NO_CACHE_DIR": "1",
        "UV_LINK_MODE": "copy",
        "UV_NO_PROGRESS": "1",
        # A Python that uv got for itself would not report.
        "UV_PYTHON_DOWNLOADS": "manual",
    }


def _runner_variables(stage: Stage, places: Places) -> dict[str, str]:
    repository = stage.repo if re.fullmatch(r"[\w.-]+/[\w.-]+", stage.repo) else "local/repo"
    return {
        **RUNNER_VARIABLES,
        **_commit(stage.history),
        "GITHUB_REPOSITORY": repository,
        "GITHUB_REPOSITORY_OWNER": repository.partition("/")[0],
        "GITHUB_WORKSPACE": places.root,
        "GITHUB_EVENT_PATH": f"{places.temp}/event.json",
        **{f"GITHUB_{name}": f"{places.temp}/{name}" for name in STEP_FILES},
        "RUNNER_TOOL_CACHE": f"{places.machine}/python",
        "pythonLocation": places.python(),
        "PIP_COMPILE": "0",
    }


STEP_FILES = ("ENV", "PATH", "OUTPUT", "STEP_SUMMARY")


def online(access: Access) -> dict[str, str]:
    """A server that a step starts is reached directly."""
    return access.with_proxy(dict.fromkeys(("no_proxy", "NO_PROXY"), "localhost,127.0.0.1,::1"))


def offline(places: Places, env: Mapping[str, str]) -> dict[str, str]:
    """Leads installers to what the first run downloaded."""
    links = f"{places.wheels} {env.get('PIP_FIND_LINKS', '')}".strip()
    return {"UV_OFFLINE": "1", "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": links}


def _commit(history: Path | None) -> dict[str, str]:
    if not history:
        return {}
    ref = (history / "HEAD").read_text(errors="replace").removeprefix("ref: ").strip()
    refs = (history / "packed-refs").read_text(errors="replace").splitlines()
    sha = next((line.split()[0] for line in refs if line.endswith(f" {ref}")), "")
    name = ref.removeprefix("refs/heads/")
    return {"GITHUB_SHA": sha, "GITHUB_REF": ref, "GITHUB_REF_NAME": name}
