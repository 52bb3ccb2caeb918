"""JavaScript, under `node --test`."""

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from selfdebug.sandbox.contract import Recipe
from selfdebug.sandbox.files import walk
from selfdebug.sandbox.folder import table
from selfdebug.sandbox.languages.contract import (
    Dependency,
    Guess,
    InCI,
    Language,
    Manifest,
    Mirrors,
    Tools,
)
from selfdebug.sandbox.languages.host import Host, text_of, without_login
from selfdebug.sandbox.languages.node.rules import RULES
from selfdebug.sandbox.languages.node.tests import NODE_TEST
from selfdebug.sandbox.languages.syntax import Grammar, NodeKinds

_TEST_FILE = re.compile(r"(^|/)test/.*\.[cm]?[jt]s$|(^|[/._-])test(-[^/]*)?\.[cm]?[jt]s$")
_SETTING = re.compile(r"(@[\w.-]+:)?registry|strict-ssl")
_NEEDS = ("dependencies", "devDependencies", "optionalDependencies", "workspaces")
_INSTALLS = {
    "package-lock.json": "npm ci",
    "npm-shrinkwrap.json": "npm ci",
    "pnpm-lock.yaml": "npx --yes pnpm install --frozen-lockfile",
    "package.json": "npm install",
}
_AFTER_SUITE = " \N{SINGLE RIGHT-POINTING ANGLE QUOTATION MARK} "
_NPM_TABLES = ("dependencies", "devDependencies", "optionalDependencies", "peerDependencies")
_NPM_POWERS = ("overrides", "resolutions", "pnpm", "workspaces", "packageManager", "gypfile")
_NPM_RANGE = re.compile(r"(?!\.)[\w\s.^~<>=*|+-]*(?<!\.tgz)(?<!\.tar)(?<!\.gz)")


def _guess(folder: Path, given: Recipe) -> Guess:
    project = folder / given.directory
    package = _package(project)
    install = next((how for name, how in _INSTALLS.items() if (project / name).exists()), "")
    setup = (install,) if any(map(package.get, _NEEDS)) else ()
    recipe = replace(
        given,
        setup=setup if given.setup is None else given.setup,
        test=given.test or _test_command(project, package.get("scripts")),
    )
    return Guess(recipe=recipe)


def _package(project: Path) -> dict[str, Any]:
    try:
        package = json.loads(text_of(project / "package.json"))
    except (ValueError, RecursionError):
        return {}
    return package if isinstance(package, dict) else {}


def _test_command(project: Path, scripts: object) -> str:
    scripts = scripts if isinstance(scripts, dict) else {}
    if "test" in scripts and "no test specified" not in str(scripts["test"]):
        uses_own_runner = any("--test" in str(script).split() for script in scripts.values())
        return "npm test" if uses_own_runner else ""
    files = walk(project, lambda name: name.endswith("node_modules") or name.count("/") > 5)
    tests = (name for name, _ in files if _TEST_FILE.search(name))
    return "node --test" if any("node:test" in text_of(project / name) for name in tests) else ""


def _find_tools(host: Host, folder: Path, recipe: Recipe) -> Tools | None:
    script = "process.execPath + '\\n' + process.version"
    match host.ask("node", "-p", script, **host.variables("VOLTA_")):
        case [program, version]:
            # Not the prefix, whose etc/npmrc may hold a token.
            programs = Path(program).parent
            near = [programs.parent / name for name in ("bin", "lib", "include")]
            parts = host.shareable([*near, Path(program)])
            return Tools(version=version, path=(programs,), parts=parts)
    return None


def _version_in(folder: Path, recipe: Recipe) -> str:
    places = (folder / recipe.directory, folder)
    files = (place / name for place in places for name in (".nvmrc", ".node-version"))
    return next(filter(None, map(text_of, files)), "")


def _image_setup(folder: Path, recipe: Recipe, image_env: Mapping[str, str]) -> str:
    """Runners have yarn, which the images leave out from Node 26."""
    uses_yarn = (folder / recipe.directory / "yarn.lock").exists()
    return 'command -v yarn || npm install --global --prefix "$HOME/.local" yarn' * uses_yarn


def _mirrors(host: Host) -> Mirrors:
    variables = {name.lower(): value for name, value in host.env.items()}
    saved = Path(variables.get("npm_config_userconfig") or host.home / ".npmrc")
    pairs = (line.partition("=") for line in text_of(saved.resolve()).splitlines())
    settings = {name.strip(): value.strip().strip("\"'") for name, _, value in pairs}
    for name, value in variables.items():
        if name.startswith("npm_config_"):
            settings[name.removeprefix("npm_config_").replace("_", "-")] = value
    lines = [f"{k}={without_login(v)}\n" for k, v in settings.items() if _SETTING.fullmatch(k)]
    bundle = settings.get("cafile") or host.env.get("NODE_EXTRA_CA_CERTS", "")
    proxy = settings.get("https-proxy") or settings.get("proxy", "")
    proxies = dict.fromkeys(("http_proxy", "https_proxy"), proxy) if "://" in proxy else {}
    if direct := settings.get("noproxy"):
        proxies["no_proxy"] = direct
    return Mirrors(
        proxies=proxies,
        authorities={"NODE_EXTRA_CA_CERTS": bundle},
        files={"npmrc": "".join(lines)},
    )


def _proxy_variables(url: str, env: Mapping[str, str]) -> dict[str, str]:
    # These win over a proxy in the repo's own settings files.
    names = ("YARN_HTTP_PROXY", "YARN_HTTPS_PROXY", "npm_config_proxy", "npm_config_https_proxy")
    return dict.fromkeys(names, url) | {"NODE_USE_ENV_PROXY": "1"}


def _variables(store: str, cache: str) -> dict[str, str]:
    quiet = {f"npm_config_{name}": "false" for name in ("audit", "fund", "update_notifier")}
    return {"npm_config_userconfig": f"{store}/npmrc", **quiet}


def _read_package_json(text: str) -> Manifest:
    document, declared = table(json.loads(text or "{}")), Manifest()
    for listed in _NPM_TABLES:
        for name, wanted in table(document, listed).items():
            if _NPM_RANGE.fullmatch(str(wanted)):
                declared.entries.append(Dependency(name, str(wanted)))
            else:
                declared.powers[f"where `{name}` in `{listed}` comes from"] = repr(wanted)
    declared.powers |= {f"`{key}`": repr(document[key]) for key in _NPM_POWERS if key in document}
    return declared


_NODE_KINDS = NodeKinds(
    import_starts=("require(",),
    containers=("class", "class_declaration", "abstract_class_declaration", "internal_module"),
    objects=("object",),
    prefixes=("decorator",),
    lists=("lexical_declaration", "variable_declaration"),
    name_fields={"assignment_expression": "left", "pair": "key", "field_definition": "property"},
    callbacks=("arrow_function", "function_expression"),
    suite_call=r"(?:test\.)?(?:describe|suite|context)\b",
    test_call=r"(?:it|test|specify)\b",
)
_IN_CI = InCI(
    programs=("npm", "npx", "yarn", "pnpm", "node"),
    test=r"node(?: \S+)*? --test|npm t|(?:npm|yarn|pnpm)(?: run)? test(?:[:-](?!lint|types)\S+)?"
    r"|(?:npx )?(?:jest|vitest|mocha)",
    setup_action=r"setup-node\b",
    version_input="node-version",
    log_runners=("node", "tap"),
    plain_test_name=lambda name: name.replace(_AFTER_SUITE, "::"),
)

NODE = Language(
    name="Node",
    grammars={
        **dict.fromkeys((".js", ".jsx", ".mjs", ".cjs"), Grammar("javascript")),
        **dict.fromkeys((".ts", ".mts", ".cts"), Grammar("typescript", "language_typescript")),
        ".tsx": Grammar("typescript", "language_tsx"),
    },
    test_files=r"(?:.*[._-])?test\.[cm]?[jt]sx?|.*\.spec\.[cm]?[jt]sx?",
    outline=_NODE_KINDS.outline,
    constructors=("constructor",),
    rules=RULES,
    manifests={r"package\.json": _read_package_json},
    lock_files=r"(?:yarn|bun)\.lock|(?:package-lock|npm-shrinkwrap)\.json|pnpm-lock\.yaml",
    commands=re.compile(r"\b(?:node|npm|npx|pnpm|yarn) "),
    project_files=("package.json",),
    package_files=("package.json",),
    guess=_guess,
    framework=NODE_TEST,
    ci=_IN_CI,
    program="node",
    image="node:lts",
    system_packages=("nodejs", "npm"),
    version_in=_version_in,
    image_setup=_image_setup,
    install_files=(*_INSTALLS, "yarn.lock", ".npmrc", "*.tgz"),
    find_tools=_find_tools,
    toolchain_names="node(_modules)?",
    proxy_variables=_proxy_variables,
    mirrors=_mirrors,
    variables=_variables,
    offline={"npm_config_offline": "true"},
    installed_in="node_modules",
    third_party=lambda *_: lambda name: name.startswith("machine/home/.npm/_cacache/"),
)
