"""Go, under `go test`."""

import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote, urlsplit

from selfdebug.sandbox.contract import Recipe
from selfdebug.sandbox.languages.contract import Language, Mirrors, Selection, Tools
from selfdebug.sandbox.languages.go_report import read_go
from selfdebug.sandbox.languages.host import Host, text_of, without_login

FETCH = "go mod download"
_SETTINGS = ("GOPROXY", "GOSUMDB", "GOPRIVATE", "GONOPROXY", "GONOSUMDB", "GOINSECURE")
_EVERY_MODULE = "$(go list -m -f '{{.Dir}}/...')"


def _complete(folder: Path, given: Recipe) -> Recipe:
    project = folder / given.directory
    is_workspace = (project / "go.work").exists()
    has_modules = is_workspace or (project / "go.mod").exists()
    fetch = [FETCH] if has_modules and not (project / "vendor/modules.txt").exists() else []
    return replace(
        given,
        # In CI the test command fetches for itself, which it cannot do here.
        setup=tuple(dict.fromkeys([*(given.setup or ()), *fetch])),
        test=given.test or f"go test {_EVERY_MODULE if is_workspace else './...'}",
    )


def _find_tools(host: Host, folder: Path, recipe: Recipe) -> Tools | None:
    match host.ask("go", "env", "GOROOT", "GOVERSION", GOTOOLCHAIN="local"):
        case [root, version]:
            # Debian keeps parts of it elsewhere, behind links that lead to system folders.
            parts = [Path(root, name) for name in ("bin", "pkg", "src", "lib", "go.env", "VERSION")]
            return Tools(version=version, path=(parts[0],), parts=host.shareable(parts))
    return None


def _mirrors(host: Host) -> Mirrors:
    config = Path(host.env.get("XDG_CONFIG_HOME") or host.home / ".config")
    saved = text_of(Path(host.env.get("GOENV") or config / "go/env").resolve())
    pairs = (line.strip().partition("=") for line in saved.splitlines())
    settings = {name: value for name, _, value in pairs} | dict(host.env)
    env = {name: without_login(settings[name]) for name in _SETTINGS if settings.get(name)}
    proxies = re.split(r"[,|]", env.get("GOPROXY", ""))
    folders = [Path(unquote(urlsplit(url).path)) for url in proxies if url.startswith("file://")]
    return Mirrors(env=env, folders=host.shareable(folders))


def _variables(store: str, cache: str) -> dict[str, str]:
    return {"GOPATH": f"{store}/go", "GOCACHE": f"{cache}/go"}


def _select(only: Collection[str], skipped: Collection[str]) -> Selection:
    """A subtest runs with the whole of its test, whose other parts it may depend on."""

    def pattern(tests: Collection[str]) -> str:
        names = {test.partition("::")[2].partition("/")[0] for test in tests}
        return "" if "" in names or not names else f"^({'|'.join(map(re.escape, sorted(names)))})$"

    flags = {"-run": pattern(only), "-skip": pattern(skipped)}
    packages = {test.partition("::")[0] for test in skipped or only}
    return Selection(
        arguments=tuple(f"{flag}={value}" for flag, value in flags.items() if value),
        targets=tuple(sorted(package for package in packages if not package.startswith("-"))),
    )


GO = Language(
    name="Go",
    program="go",
    runner="go test",
    commands=re.compile(r"\bgo (?:test|run|tool)\b|\bgotestsum\b"),
    manifests=("go.mod", "go.work"),
    dependency_files=re.compile(r"go\.(mod|sum|work(\.sum)?)"),
    image="golang:1",
    complete=_complete,
    find_tools=_find_tools,
    mirrors=_mirrors,
    variables=_variables,
    offline={"GOPROXY": "off"},
    warm_up=f"go test -exec true {_EVERY_MODULE}",
    select=_select,
    read=read_go,
)
