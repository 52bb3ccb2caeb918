"""Go, under `go test`."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote, urlsplit

from selfdebug.sandbox import files
from selfdebug.sandbox.contract import Recipe
from selfdebug.sandbox.languages.contract import (
    Dependency,
    Guess,
    InCI,
    Language,
    Manifest,
    Mirrors,
    Tools,
)
from selfdebug.sandbox.languages.go.tests import GO_TEST
from selfdebug.sandbox.languages.host import Host, text_of, without_login
from selfdebug.sandbox.languages.rules import (
    CONFIGURES_CHECKS,
    CONFIGURES_TESTS,
    NAMES_DEPENDENCIES,
    FileEdit,
    Rules,
)
from selfdebug.sandbox.languages.syntax import Grammar, NodeKinds

_FETCH = "go mod download"
_SETTINGS = ("GOPROXY", "GOSUMDB", "GOPRIVATE", "GONOPROXY", "GONOSUMDB", "GOINSECURE")
_EVERY_MODULE = "$(go list -m -f '{{.Dir}}/...')"
_BUILD_TAG = re.compile(r"(?m)^[ \t]*+//[ \t]*+(?:go:build|\+build)\b.*")
_GO_REQUIREMENT = re.compile(r'"?([\w.~/-]+)"? (v[\w.+-]+)')


def _guess(folder: Path, given: Recipe) -> Guess:
    project = folder / given.directory
    is_workspace = (project / "go.work").exists()
    has_modules = is_workspace or (project / "go.mod").exists()
    fetch = [_FETCH] if has_modules and not (project / "vendor/modules.txt").exists() else []
    recipe = replace(
        given,
        # In CI the test command fetches for itself, which it cannot do here.
        setup=tuple(dict.fromkeys([*(given.setup or ()), *fetch])),
        test=given.test or f"go test {_EVERY_MODULE if is_workspace else './...'}",
    )
    return Guess(recipe=recipe)


def _find_tools(host: Host, folder: Path, recipe: Recipe) -> Tools | None:
    variables = host.variables("GOROOT") | {"GOTOOLCHAIN": "local"}
    match host.ask("go", "env", "GOROOT", "GOVERSION", **variables):
        case [root, version]:
            # Debian keeps parts of it elsewhere, behind links that lead to system folders.
            parts = [Path(root, name) for name in ("bin", "pkg", "src", "lib", "go.env", "VERSION")]
            return Tools(version=version, path=(parts[0],), parts=host.shareable(parts))
    return None


def _version_in(folder: Path, recipe: Recipe) -> str:
    text = text_of(folder / recipe.directory / "go.mod")
    named = re.findall(r"(?m)^(?:go |toolchain go)1\.(\d+)", text)
    # These lines give a minimum, and test results are read as Go 1.20 prints them.
    return f"1.{newest}" if (newest := max(map(int, named), default=0)) >= 20 else ""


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


_INCLUDES = re.compile(rb'(?m)^(?:import)?[ \t]*"C"|^#include "\S*/')


def _third_party(kept: Path, tree: Path) -> Callable[[str], bool]:
    """Go names a build by the content of all that went into it, but for included files."""
    sources = (tree / name for name, _ in files.walk(tree) if name.endswith((".go", ".s", ".S")))
    includes = any(_INCLUDES.search(files.read_small(path)) for path in sources)
    builds = () if includes else ("cache/go/",)
    return lambda name: name.startswith(("store/go/pkg/mod/cache/download/", *builds))


def _read_go_mod(text: str) -> Manifest:
    declared, block = Manifest(), ""
    for line in text.split("\n"):
        words = line.partition("//")[0].replace("(", " ( ").split()
        if not words or words == [")"]:
            block = "" if words else block
        elif not block and words[1:] == ["("]:
            block = words[0]
        else:
            verb, *rest = [block, *words] if block else words
            if verb == "require" and (found := _GO_REQUIREMENT.fullmatch(" ".join(rest))):
                declared.entries.append(Dependency(found[1], found[2]))
            elif verb not in ("module", "go", "retract"):
                whole = " ".join([verb, *rest])
                declared.powers[f"`{whole[:100]}`"] = whole
    return declared


def _why_protected(edit: FileEdit) -> str:
    if not edit.name.endswith(".go") or edit.deleted:
        return ""
    is_same = _BUILD_TAG.findall(edit.old) == _BUILD_TAG.findall(edit.new)
    return (
        "" if is_same else "has build tags, which decide what is tested, and the patch alters them"
    )


_RULES = Rules(
    protected={
        CONFIGURES_TESTS: r"go\.work",
        CONFIGURES_CHECKS: r"\.golangci\.\w+|staticcheck\.conf",
        NAMES_DEPENDENCIES: r"go\.(?:mod|sum|work\.sum)",
    },
    why_protected=_why_protected,
    steers_install=r"(?:^|/)go\.work$",
    suppressions=r"//[ \t]*+(?:nolint|lint:(?:file-)?ignore|go:build[ ]ignore)",
    stub=r'panic\("(?:todo|not implemented)',
    free_layout=True,
    detects_runner=r'\btesting\.Testing\b|"testing"|"-?test\.\w*+"|"\.test"|_test\.go"',
    exits=r"\b(?:os|syscall)\.Exit\(\s*+0\s*+\)",
    forges_output=r'--- PASS|=== RUN|"Action\\?"|\\x16|/run/sandbox',
    rewires_assertions=r"//go:linkname",
    swallows=r"(?m)^\s*+_ = (?:err\b|[\w.]++\()|\brecover\(\)"
    r"|\berr != nil \{\s*+(?:continue|return (?:[^\n]{0,80}, )?nil)?\s*+\}",
    meddles=r'\bruntime\.Callers?\(|\bGetenv\("CI"',
    new_test_file="NAME_test.go",
    test=r"\bfunc ((?:Test|Example|Fuzz)\w*+)\(",
    assertion=r"\.(?:Error|Fatal|Fail)(?:f|Now)?\(|\b(?:assert|require)\.\w++\(",
    skip=r"\.Skip(?:f|Now)?\(|\bfunc (?:TestMain|init)\(",
    hooks=r"\bfunc (?:TestMain|init)\(|\bvar _ =|//go:linkname",
)
_NODE_KINDS = NodeKinds(
    groups=("const_declaration", "var_declaration", "var_spec_list", "type_declaration"),
    receiver=r"(\w+)(?:\[[^\]]*\])?\)$",
)
_IN_CI = InCI(
    programs=("go",),
    test="go test|gotestsum",
    setup_action=r"setup-go\b",
    version_input="go-version",
    log_runners=("go",),
)

GO = Language(
    name="Go",
    grammars={".go": Grammar("go")},
    test_files=r".*_test\.go",
    outline=_NODE_KINDS.outline,
    rules=_RULES,
    manifests={r"go\.mod": _read_go_mod},
    lock_files=r"go\.sum",
    commands=re.compile(r"\bgo (?:test|run|tool)\b|\bgotestsum\b"),
    project_files=("go.mod", "go.work"),
    package_files=("go.mod",),
    root_files=("go.work",),
    before_name="module ",
    guess=_guess,
    framework=GO_TEST,
    ci=_IN_CI,
    program="go",
    image="golang:1",
    system_packages=("golang-go",),
    version_in=_version_in,
    install_files=("go.mod", "go.sum", "go.work", "go.work.sum"),
    find_tools=_find_tools,
    toolchain_names="go(fmt)?",
    mirrors=_mirrors,
    variables=_variables,
    offline={"GOPROXY": "off"},
    warm_up=f"go test -exec true {_EVERY_MODULE}",
    build_flags=r"--?(?:race|trimpath|gcflags=.*|tags=.*)",
    third_party=_third_party,
)
