"""Reads Cargo.toml, go.mod and package.json."""

import json
import re
import tomllib

from selfdebug.bot.repair.drift.manifests.declared import Declared, Entry, leaves
from selfdebug.sandbox.recipes.folder import table

_CARGO_TABLE = re.compile(r"(?:dev[-_]|build[-_])?dependencies")
_CARGO_KEYS = {"version", "features", "default-features", "default_features", "optional"}
_CARGO_KEYS |= {"workspace", "package"}
_CARGO_POWERS = re.compile(r"(?:patch|replace)\..+|package\.(?:build|links)|lib\.proc.macro")
_GO_REQUIREMENT = re.compile(r'"?([\w.~/-]+)"? (v[\w.+-]+)')
_NPM_TABLES = ("dependencies", "devDependencies", "optionalDependencies", "peerDependencies")
_NPM_POWERS = ("overrides", "resolutions", "pnpm", "workspaces", "packageManager", "gypfile")
_NPM_RANGE = re.compile(r"(?!\.)[\w\s.^~<>=*|+-]*(?<!\.tgz)(?<!\.tar)(?<!\.gz)")


def read_cargo(text: str) -> Declared:
    document, declared = tomllib.loads(text), Declared()
    holders = (document, table(document, "workspace"), *table(document, "target").values())
    tables = (v for each in holders for k, v in table(each).items() if _CARGO_TABLE.fullmatch(k))
    for name, value in (item for listed in tables for item in table(listed).items()):
        spec = value if isinstance(value, dict) else {"version": value}
        if place := {key: spec[key] for key in sorted(spec.keys() - _CARGO_KEYS)}:
            label = f"where `{name}` comes from"
            declared.powers[label] = declared.powers.get(label, "") + repr(place)
        else:
            declared.entries.append(Entry(str(spec.get("package", name)), str(spec.get("version"))))
    for keys, value in leaves(document):
        if _CARGO_POWERS.fullmatch(name := ".".join(keys)):
            declared.powers[f"`{name}`"] = repr(value)
    return declared


def read_go_mod(text: str) -> Declared:
    declared, block = Declared(), ""
    for line in text.split("\n"):
        words = line.partition("//")[0].replace("(", " ( ").split()
        if not words or words == [")"]:
            block = "" if words else block
        elif not block and words[1:] == ["("]:
            block = words[0]
        else:
            verb, *rest = [block, *words] if block else words
            if verb == "require" and (found := _GO_REQUIREMENT.fullmatch(" ".join(rest))):
                declared.entries.append(Entry(found[1], found[2]))
            elif verb not in ("module", "go", "retract"):
                whole = " ".join([verb, *rest])
                declared.powers[f"`{whole[:100]}`"] = whole
    return declared


def read_package_json(text: str) -> Declared:
    document, declared = table(json.loads(text or "{}")), Declared()
    for listed in _NPM_TABLES:
        for name, wanted in table(document, listed).items():
            if _NPM_RANGE.fullmatch(str(wanted)):
                declared.entries.append(Entry(name, str(wanted)))
            else:
                declared.powers[f"where `{name}` in `{listed}` comes from"] = repr(wanted)
    declared.powers |= {f"`{key}`": repr(document[key]) for key in _NPM_POWERS if key in document}
    return declared
