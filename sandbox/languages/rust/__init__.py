"""Rust, under `cargo test`."""

import json
import re
import shlex
import tomllib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from selfdebug.sandbox.contract import Recipe
from selfdebug.sandbox.folder import leaves, table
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
from selfdebug.sandbox.languages.rust.rules import GRAMMAR, RULES
from selfdebug.sandbox.languages.rust.tests import CARGO_TEST
from selfdebug.sandbox.languages.syntax import NodeKinds

_FETCH = "cargo fetch"
_CHANNEL = r"(\w[\w.-]{0,60})"
_PINNED = re.compile(
    rf"""(?m)^[ \t]*+(?:channel[ \t]*+=[ \t]*+["']{_CHANNEL}["']|{_CHANNEL}\r?$)"""
)
_SOURCE_KEYS = ("replace-with", "registry", "index", "git", "branch", "tag", "rev")
_LOCAL_KEYS = ("directory", "local-registry")
_VARIABLES = re.compile(r"CARGO_(HTTP_(TIMEOUT|MULTIPLEXING)|NET_(RETRY|GIT_FETCH_WITH_CLI))")
_REGISTRY_VARIABLE = re.compile(r"CARGO_REGISTRIES_(\w+)_INDEX")
_DOC_TEST_LINE = re.compile(r" \(line \d+\)( - [a-z ]{1,20})?$")
_CARGO_TABLE = re.compile(r"(?:dev[-_]|build[-_])?dependencies")
_CARGO_KEYS = {"version", "features", "default-features", "default_features", "optional"}
_CARGO_KEYS |= {"workspace", "package"}
_CARGO_POWERS = re.compile(r"(?:patch|replace)\..+|package\.(?:build|links)|lib\.proc.macro")


def _guess(folder: Path, given: Recipe) -> Guess:
    # In CI the test command fetches for itself, which it cannot do here.
    setup = tuple(dict.fromkeys([*(given.setup or ()), _FETCH]))
    if not (folder / given.directory / "Cargo.toml").exists():
        setup = given.setup or ()
    is_root = "[workspace" in text_of(folder / given.directory / "Cargo.toml")
    recipe = replace(given, setup=setup, test=given.test or "cargo test" + " --workspace" * is_root)
    return Guess(recipe=recipe)


def _find_tools(host: Host, folder: Path, recipe: Recipe) -> Tools | None:
    channel = _channel(folder, recipe)
    ask = ("rustc", "--print", "sysroot")
    offline = host.variables("RUSTUP_") | {"RUSTUP_AUTO_INSTALL": "0"}
    printed = host.ask(*ask, **offline | {"RUSTUP_TOOLCHAIN": channel}) if channel else []
    if not printed and (printed := host.ask(*ask, **offline)) and channel:
        host.say(f"Rust {channel} is not installed; using this machine's default")
    if not printed:
        return None
    root = Path(printed[0])
    path, parts = [root / "bin"], [root / part for part in ("bin", "lib", "libexec")]
    # Such as cargo-nextest. Their folder may be next to cargo's credentials, so each goes alone.
    commands = _commands(recipe)
    for name in sorted(set(re.findall(r"\bcargo (?:\+\S+ )?([a-z][\w-]{0,40})", commands))):
        if not (root / f"bin/cargo-{name}").exists() and (plugin := host.which(f"cargo-{name}")):
            path.append(plugin.parent)
            parts.append(plugin)
    version = "".join(host.ask("rustc", "--version", **offline | {"RUSTUP_TOOLCHAIN": str(root)}))
    return Tools(version=version, path=tuple(path), parts=host.shareable(parts))


def _channel(folder: Path, recipe: Recipe) -> str:
    """A name and never a path, which would have the host run the repo's own program."""
    if named := re.search(rf"\bcargo \+{_CHANNEL}", _commands(recipe)):
        return named[1]
    for place in (folder / recipe.directory, folder):
        for name in ("rust-toolchain", "rust-toolchain.toml"):
            if pinned := _PINNED.search(text_of(place / name)):
                return pinned[1] or pinned[2]
    named = re.fullmatch(_CHANNEL, recipe.toolchains.get("Rust", ""))
    return named[1] if named else ""


def _commands(recipe: Recipe) -> str:
    scripts = (step.script for step in recipe.steps)
    return " ".join([recipe.test, *recipe.checks, *(recipe.fixers or ()), *scripts])


def _image_setup(folder: Path, recipe: Recipe, image_env: Mapping[str, str]) -> str:
    """The image's rustup is read-only, and has neither other channels nor clippy and rustfmt."""
    if not (home := image_env.get("RUSTUP_HOME")):
        return ""
    rustup = shlex.quote(f"{image_env.get('CARGO_HOME', '')}/bin/rustup")
    script = f"set -- {shlex.quote(home)}/toolchains/*\n"
    script += f'{rustup} toolchain link image "$1" && {rustup} default image\n'
    channel = _channel(folder, recipe)
    if channel or re.search(r"\bcargo (?:\+\S+ )?(?:clippy|fmt)", _commands(recipe)):
        channel = shlex.quote(channel or image_env.get("RUST_VERSION", "stable"))
        script += f"{rustup} toolchain install --no-self-update --profile minimal {channel} "
        script += f"--component clippy,rustfmt && {rustup} default {channel}"
    return script


def _mirrors(host: Host) -> Mirrors:
    home = Path(host.env.get("CARGO_HOME") or host.home / ".cargo")
    texts = (text_of((home / name).resolve()) for name in ("config", "config.toml"))
    try:
        config = tomllib.loads(next(filter(None, texts), ""))
    except (ValueError, RecursionError):
        config = {}
    settings, folders = {}, []
    for section, name, key, value in _registry_settings(config):
        if key in _LOCAL_KEYS:
            folders.append((home.parent / value).resolve())
            settings[section, name, key] = str(folders[-1])
        elif key in _SOURCE_KEYS:
            settings[section, name, key] = without_login(value)
    for variable, value in host.env.items():
        if found := _REGISTRY_VARIABLE.fullmatch(variable):
            name = found[1].lower().replace("_", "-")
            settings["registries", name, "index"] = without_login(value)
    lines = [
        f"{section}.{json.dumps(name)}.{key} = {json.dumps(value, ensure_ascii=False)}\n"
        for (section, name, key), value in settings.items()
    ]
    http = table(config, "http")
    env = {name: value for name, value in host.env.items() if _VARIABLES.fullmatch(name)}
    proxy = host.env.get("CARGO_HTTP_PROXY") or http.get("proxy")
    bundle = host.env.get("CARGO_HTTP_CAINFO") or str(http.get("cainfo", ""))
    return Mirrors(
        env=env,
        proxies=dict.fromkeys(("http_proxy", "https_proxy"), str(proxy)) if proxy else {},
        authorities={"CARGO_HTTP_CAINFO": bundle and str(home.parent / bundle)},
        files={"cargo/config.toml": "".join(lines)},
        folders=host.shareable(f for f in folders if not home.resolve().is_relative_to(f)),
    )


def _registry_settings(config: dict[str, object]) -> Iterator[tuple[str, str, str, str]]:
    for section in ("source", "registries"):
        for name, entry in table(config, section).items():
            for key, value in table(entry).items():
                yield section, name, key, str(value)


def _variables(store: str, cache: str) -> dict[str, str]:
    return {
        "CARGO_HOME": f"{store}/cargo",
        "RUSTUP_HOME": f"{store}/rustup",
        "CARGO_TARGET_DIR": f"{cache}/target",
        # Enough for lines in a backtrace. The cache is held in memory.
        "CARGO_PROFILE_DEV_DEBUG": "1",
        "CARGO_TERM_COLOR": "never",
        "RUST_BACKTRACE": "1",
    }


def _third_party(kept: Path, tree: Path) -> Callable[[str], bool]:
    """The registry's crates, and what was built from them. Each build has a hash in its name."""
    downloads = kept.glob("store/cargo/registry/cache/*/*.crate")
    crates = {re.sub(r"-\d+\.\d+\.\d.*", "", file.name) for file in downloads}
    builds = (path.name.rpartition("-") for path in kept.glob("cache/target/**/.fingerprint/*"))
    hashes = {digest for crate, _, digest in builds if crate in crates}
    return lambda name: (
        name.startswith(("store/cargo/registry/cache/", "store/cargo/registry/index/"))
        or not hashes.isdisjoint(re.findall(r"-([0-9a-f]{16})\b", name))
    )


def _read_cargo_toml(text: str) -> Manifest:
    document, declared = tomllib.loads(text), Manifest()
    holders = (document, table(document, "workspace"), *table(document, "target").values())
    tables = (v for each in holders for k, v in table(each).items() if _CARGO_TABLE.fullmatch(k))
    for name, value in (item for listed in tables for item in table(listed).items()):
        spec = value if isinstance(value, dict) else {"version": value}
        if place := {key: spec[key] for key in sorted(spec.keys() - _CARGO_KEYS)}:
            label = f"where `{name}` comes from"
            declared.powers[label] = declared.powers.get(label, "") + repr(place)
        else:
            declared.entries.append(
                Dependency(str(spec.get("package", name)), str(spec.get("version")))
            )
    for keys, value in leaves(document):
        if _CARGO_POWERS.fullmatch(name := ".".join(keys)):
            declared.powers[f"`{name}`"] = repr(value)
    return declared


_NODE_KINDS = NodeKinds(
    functions=r"\w*function\w*|macro_definition",
    imports=r"(?:use|extern_crate)_declaration",
    import_starts=("mod ", "pub mod "),
    containers=("impl_item", "trait_item", "mod_item"),
    prefixes=("attribute_item",),
    name_fields={"impl_item": "type"},
    test_attribute=r"#\[(?:cfg\(test\)|(?:\w+::)?(?:rs)?test\b)",
)
_IN_CI = InCI(
    programs=("cargo", "rustup"),
    test=r"cargo(?: \+\S+)? (?:test|nextest)",
    setup_action=r"(?:rust|actions-rs)[-/]toolchain",
    version_input="toolchain",
    log_runners=("cargo",),
    # A doc test's line shifts with any patch.
    plain_test_name=lambda name: _DOC_TEST_LINE.sub("", name),
)

RUST = Language(
    name="Rust",
    grammars={".rs": GRAMMAR},
    test_files=r"(?:.*_)?tests?\.rs",
    inline_tests="#[test]",
    outline=_NODE_KINDS.outline,
    rules=RULES,
    manifests={r"cargo\.toml": _read_cargo_toml},
    lock_files=r"cargo\.lock",
    commands=re.compile(r"\bcargo "),
    project_files=("Cargo.toml",),
    package_files=("Cargo.toml",),
    guess=_guess,
    framework=CARGO_TEST,
    ci=_IN_CI,
    program="cargo",
    image="rust:1",
    system_packages=("cargo", "rustfmt", "rust-clippy"),
    version_in=_channel,
    image_setup=_image_setup,
    install_files=(
        "Cargo.toml",
        "Cargo.lock",
        "rust-toolchain",
        "rust-toolchain.toml",
        "config.toml",
    ),
    find_tools=_find_tools,
    toolchain_names=r"rust(c|doc|fmt|lib)|cargo(-\w+)?|clippy-driver|lib.*\.rlib",
    proxy_variables=lambda url, env: {"CARGO_HTTP_PROXY": url},
    mirrors=_mirrors,
    variables=_variables,
    offline={"CARGO_NET_OFFLINE": "true"},
    # Of a workspace's own crates only the dependencies count: they themselves are built anew.
    warm_up="cargo test --workspace --no-run",
    build_flags=r"--(?:release|all-features)",
    third_party=_third_party,
)
