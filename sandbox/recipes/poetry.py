"""Poetry's dependency tables, as standard requirements."""

import re
from collections.abc import Mapping
from typing import Any

from selfdebug.sandbox.recipes.folder import entries, table, texts
from selfdebug.sandbox.recipes.needs import Needs, named, total

_CLAUSE = re.compile(r"(\^|~=|~|[<>=!]=?)?\s?(\d[\w.*+!]*)")


def specifier(constraint: object) -> str:
    """`^1.2` is `>=1.2,<2`. Of alternatives, which have no standard form, only the floor stays."""
    if not isinstance(constraint, str):
        return ""
    first, alternatives, _ = constraint[:200].partition("|")
    clauses = [part for match in _CLAUSE.findall(first) for part in _clauses(*match)]
    if alternatives:
        clauses = [">=" + c[2:].removesuffix(".*") for c in clauses if c.startswith((">=", "=="))]
    return ",".join(clauses)


def _clauses(operator: str, version: str) -> list[str]:
    if operator not in ("^", "~"):
        return [("==" if operator in ("", "=") else operator) + version]
    version = version.removesuffix(".*")
    numbers = [int(part) for part in re.split(r"[^\d.]", version)[0].split(".") if part]
    last = len(numbers) - 1
    first_nonzero = next((place for place, number in enumerate(numbers) if number), last)
    place = first_nonzero if operator == "^" else min(1, last)
    return [f">={version}", "<" + ".".join(map(str, [*numbers[:place], numbers[place] + 1]))]


def dependencies(declared: Mapping[str, Any], *, optional: bool = False) -> Needs:
    return total(
        _dependency(name, choice if isinstance(choice, dict) else {"version": choice})
        for name, value in declared.items()
        for choice in entries(value) or [value]
        if name != "python" and optional == bool(table(choice).get("optional"))
    )


def _dependency(name: str, spec: Mapping[str, Any]) -> Needs:
    if "path" in spec:
        return Needs(arguments=((f"./{spec['path']}",),))
    extras = ",".join(texts(spec.get("extras")))
    wanted = specifier(spec.get("version"))
    if "git" in spec:
        revision = spec.get("rev") or spec.get("tag") or spec.get("branch")
        wanted = f" @ git+{spec['git']}" + (f"@{revision}" if revision else "")
    elif "url" in spec:
        wanted = f" @ {spec['url']}"
    markers = [f"({marker})" for marker in texts(spec.get("markers"))]
    markers += [f"sys_platform == '{platform}'" for platform in texts(spec.get("platform"))]
    for operator, version in _CLAUSE.findall(specifier(spec.get("python"))):
        markers.append(f"python_full_version {operator} '{version}'")
    condition = " ; " + " and ".join(markers) if markers else ""
    return named([f"{name}[{extras}]{wanted}{condition}"])
