"""The files and sections that decide which tests run, and against which dependencies."""

import json
import re
import tomllib
from collections.abc import Callable
from typing import Any

from selfdebug.bot.repair.guards.edit import Edit

_DEPENDENCIES = "names dependencies, which a patch may change only for Python"
_BY_PATH = {
    "configures the tests": r"(?:jest|vitest|karma|ava|playwright|cypress|jasmine)"
    r"\.(?:[\w-]+\.)?(?:conf|config|setup|workspace)\.[\w.]+"
    r"|\.(?:mocharc|taprc|nycrc|c8rc)[\w.]*|setup-?tests?\.\w+|node\.config\.json|\.npmrc"
    r"|\.cargo/config(?:\.toml)?|\.?nextest\.toml|rust-toolchain(?:\.toml)?|go\.work"
    r"|pom\.xml|(?:build|settings)\.gradle(?:\.kts)?|phpunit\.xml(?:\.dist)?|\.rspec",
    _DEPENDENCIES: r"cargo\.lock|go\.(?:mod|sum|work\.sum)|(?:package-lock|npm-shrinkwrap)\.json"
    r"|yarn\.lock|pnpm-lock\.yaml",
}
_CARGO_KEYS = re.compile(
    r"(?:test|bench|example|bin|lib|profile|features)\b.*|package\.(?:auto\w+|build|workspace|name)"
    r"|workspace\.(?:members|default-members|exclude)"
)
_NPM_KEYS = re.compile(r"(?:scripts|jest|vitest|mocha|ava|tap|nyc|c8|workspaces|config)(?:\..*)?")
_DEPENDENCY_KEYS = re.compile(
    r"(?i)(?:workspace\.)?(?:[\w-]*dependencies|target|patch|replace|overrides|resolutions|pnpm)\b.*"
)
_MANIFESTS: dict[str, tuple[Callable[[str], Any], re.Pattern[str]]] = {
    "cargo.toml": (tomllib.loads, _CARGO_KEYS),
    "package.json": (json.loads, _NPM_KEYS),
}
_BUILD_TAG = re.compile(r"(?m)^[ \t]*+//[ \t]*+(?:go:build|\+build)\b.*")


def why_settled(edit: Edit) -> str:
    """Why the file may not change in this way; "" if it may."""
    for reason, pattern in _BY_PATH.items():
        if re.search(rf"(?:^|/)(?:{pattern})$", edit.path.lower()):
            return reason
    if edit.name in _MANIFESTS:
        return _changed_section(edit)
    if edit.name.startswith("vite.config.") and re.search(r"\btest\s*+:", edit.old + edit.new):
        return "configures the tests"
    if edit.name == "build.rs" and edit.created:
        return "would run before the tests are built"
    tags = [_BUILD_TAG.findall(text) for text in (edit.old, edit.new)]
    if edit.name.endswith(".go") and not edit.deleted and tags[0] != tags[1]:
        return "has build tags, which decide what is tested, and the patch alters them"
    return ""


def _changed_section(edit: Edit) -> str:
    load, test_keys = _MANIFESTS[edit.name]
    try:
        old, new = (_two_levels(load(text) if text else {}) for text in (edit.old, edit.new))
    except (ValueError, RecursionError, AttributeError):
        return "holds test settings, and cannot be read"
    for key in sorted(key for key in old | new if old.get(key) != new.get(key)):
        if test_keys.fullmatch(key):
            return f"has test settings in `{key[:80]}`, and the patch alters them"
        if _DEPENDENCY_KEYS.fullmatch(key):
            return _DEPENDENCIES
    return ""


def _two_levels(table: dict[str, Any]) -> dict[str, object]:
    flat: dict[str, object] = {}
    for key, value in table.items():
        if isinstance(value, dict):
            flat |= {f"{key}.{inner}": each for inner, each in value.items()}
        else:
            flat[key] = value
    return flat
