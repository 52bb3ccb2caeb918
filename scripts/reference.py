"""Writes the config's JSON Schema, and the docs' tables of keys, flags and Action inputs.

selfdebug reads every YAML scalar as text and converts it by key, while an editor types scalars
first. So the schema takes each value in every form that ends up the same: 3.12 as a number or
as text, `yes` for true, "6" for 6.
"""

import ast
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import click
import yaml

from selfdebug.bot import config
from selfdebug.bot.cli.main import cli
from selfdebug.bot.config import ANY_SERVICE, PORTS, TEMPLATE_FIELDS, Config
from selfdebug.sandbox.contract import IMAGE_NAME, MOST_SERVICES, SERVICE_NAME

PROJECT = Path(__file__).resolve().parents[1]
SCHEMA = PROJECT / "selfdebug.schema.json"
CONFIGURATION = PROJECT / "docs/configuration.md"
REFERENCE = PROJECT / "docs/reference.md"

Schema = dict[str, Any]

_SCALAR = ["string", "number", "boolean"]
_DIGITS = "[0-9](_?[0-9])*"
_DECIMAL = rf"^\+?({_DIGITS}(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?$"
_TRUTHS = ("true", "false", "yes", "no", "on", "off", "t", "f", "y", "n")
_TEMPLATE = r"^([^{}]|\{\{|\}\}|\{(" + "|".join(TEMPLATE_FIELDS) + r")\})+$"
# What the config checks in code, which pydantic cannot put into a schema.
_PATTERNS = {
    **dict.fromkeys(("directory", "uses"), r"^(?![/\\])(?!(.*[/\\])?\.\.([/\\]|$))"),
    "pull_request.title": _TEMPLATE,
    "pull_request.commit": _TEMPLATE,
    f"services.{ANY_SERVICE}.image": IMAGE_NAME,
}
_GUESSED = ("setup", "test", "python", "fixers")


def _described() -> Schema:
    """With the keys' docstrings. pydantic could read them, but would at every start."""
    module = ast.parse(Path(config.__file__).read_text("utf-8"))
    docstrings = {
        (section.name, ast.unparse(key.target)): ast.literal_eval(text.value)
        for section in module.body
        if isinstance(section, ast.ClassDef)
        for key, text in pairwise(section.body)
        if isinstance(key, ast.AnnAssign) and isinstance(text, ast.Expr)
    }
    source = Config.model_json_schema()
    for name, section in {"Config": source, **source["$defs"]}.items():
        for parent in reversed(getattr(config, name).__mro__):
            for key, field in section["properties"].items():
                if text := docstrings.get((parent.__name__, key)):
                    field["description"] = text
    return source


def schema() -> Schema:
    source = _described()
    root = _section(source, source["$defs"], "")
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "selfdebug config",
        "description": source["description"],
        **root,
        "type": ["object", "null"],
    }


def _section(source: Schema, sections: Schema, prefix: str) -> Schema:
    required, properties = source.get("required", []), {}
    for name, field in source["properties"].items():
        forms = [form for one in _choices(field) for form in _forms(one, sections, prefix + name)]
        properties[name] = {
            **({"description": _meaning(field)} if "description" in field else {}),
            **({"default": field["default"]} if field.get("default") is not None else {}),
            "anyOf": forms if name in required else [*forms, {"type": "null"}],
        }
    section = {"type": "object", "properties": properties, "additionalProperties": False}
    return section | ({"required": required} if required else {})


def _choices(field: Schema) -> list[Schema]:
    if "anyOf" not in field:
        return [] if field.get("type") == "null" else [field]
    return [choice for one in field["anyOf"] for choice in _choices(one)]


def _forms(field: Schema, sections: Schema, key: str) -> list[Schema]:
    if inner := _referred(field, sections):
        return [_section(inner, sections, f"{key}.")]
    if field.get("additionalProperties") is True:
        return [{"type": "object"}]
    if "enum" in field:
        return [{"enum": field["enum"]}]
    if inner := _referred(field.get("items", {}), sections):
        # A project's keys take what the same keys take at the top.
        return [{"type": "array", "items": _section(inner, sections, "")}]
    if inner := _named(field, sections):
        each = _section(inner, sections, f"{key}.{ANY_SERVICE}.")
        names = {"propertyNames": {"pattern": SERVICE_NAME}, "maxProperties": MOST_SERVICES}
        return [{"type": "object", **names, "additionalProperties": each}]
    return _plain_forms(field, key)


def _plain_forms(field: Schema, key: str) -> list[Schema]:
    match field["type"]:
        case "string" if field.get("pattern") == PORTS:
            number = {"type": "integer", "minimum": 1, "maximum": 65535}
            return [{"type": "string", "pattern": PORTS}, number]
        case "array" if "pattern" in field["items"]:
            return [{"type": "array", "items": {"anyOf": _plain_forms(field["items"], key)}}]
        case "string" if "pattern" in field:  # A version, which with one dot looks like a number.
            fraction = {"type": "number", "minimum": 0, "not": {"type": "integer"}}
            return [{"type": "string", "pattern": field["pattern"]}, fraction]
        case "string":
            return [{"type": _SCALAR} | ({"pattern": _PATTERNS[key]} if key in _PATTERNS else {})]
        case "array":
            return [{"type": "array", "items": _forms(field["items"], {}, key)[0]}]
        case "object":
            return [{"type": "object", "additionalProperties": {"type": _SCALAR}}]
        case "boolean":
            words = ("".join(f"[{c}{c.upper()}]" for c in word) for word in _TRUTHS)
            spelt = {"type": "string", "pattern": f"^(0|1|{'|'.join(words)})$"}
            return [{"type": "boolean"}, {"type": "integer", "minimum": 0, "maximum": 1}, spelt]
        case "integer" | "number":
            bounds = ("type", "minimum", "exclusiveMinimum", "maximum")
            return [{k: field[k] for k in bounds if k in field}, _number_as_text(field)]
    raise SystemExit(f"{key} has a type that scripts/reference.py does not know; add it there")


def _number_as_text(field: Schema) -> Schema:
    """Quoted, or with underscores as in 300_000."""
    if field["type"] == "number":
        zero = {"not": {"pattern": r"^\+?[0_.]*([eE]|$)"}} if "exclusiveMinimum" in field else {}
        return {"type": "string", "pattern": _DECIMAL} | zero
    above = {"not": {"pattern": _at_least(field["maximum"] + 1)}} if "maximum" in field else {}
    return {"type": "string", "pattern": _at_least(field["minimum"])} | above


def _at_least(bound: int) -> str:
    """Matches a whole number that has more digits, or is the first to have a larger one."""
    digits = str(bound)
    larger = [
        "_?".join([*digits[:n], f"[{int(digit) + 1}-9]", *["[0-9]"] * (len(digits) - n - 1)])
        for n, digit in enumerate(digits)
        if digit != "9"
    ]
    longer = f"[1-9](_?[0-9]){{{len(digits)},}}"
    return rf"^\+?0*({'|'.join(['_?'.join(digits), *larger, longer])})(\.0+)?$"


def _referred(field: Schema, sections: Schema) -> Schema | None:
    return sections.get(field.get("$ref", "").rpartition("/")[2])


def _named(field: Schema, sections: Schema) -> Schema | None:
    """The section that a mapping holds under each name."""
    each = field.get("additionalProperties")
    return _referred(each, sections) if isinstance(each, dict) else None


def _meaning(field: Schema) -> str:
    return " ".join(field["description"].split())


def keys_table() -> str:
    source = _described()
    rows = ["| Key | Default | Meaning |", "|---|---|---|", *_rows(source, source["$defs"], "")]
    return "\n".join(rows) + "\n"


def _rows(source: Schema, sections: Schema, prefix: str) -> Iterator[str]:
    for name, field in source["properties"].items():
        key, first = prefix + name, _choices(field)[0]
        if inner := _referred(first, sections):
            yield from _rows(inner, sections, f"{key}.")
        elif inner := _named(first, sections):
            yield from _rows(inner, sections, f"{key}.{ANY_SERVICE}.")
        else:
            yield f"| `{key}` | {_default(key, field)} | {_meaning(field)}{_allowed(first)} |"


def _default(key: str, field: Schema) -> str:
    value = field.get("default")
    if value in (None, "", [], {}):
        return "guessed" if key in _GUESSED else ""
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


def _allowed(field: Schema) -> str:
    if "enum" in field:
        return f" One of {', '.join(f'`{word}`' for word in field['enum'])}."
    if "maximum" in field:
        return f" From {field['minimum']} to {field['maximum']}."
    return f" At least {field['minimum']}." if field.get("minimum", 0) > 1 else ""


def _commands(group: click.Group, prefix: str = "") -> Iterator[tuple[str, click.Command]]:
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        if isinstance(command, click.Group):
            yield from _commands(command, f"{prefix}{name} ")
        elif command:
            yield prefix + name, command


def _flags(command: click.Command) -> list[tuple[str, str]]:
    """Each flag and its meaning, as `--help` gives them, less the ranges of numbers."""
    context = click.Context(command)
    flags = []
    for option in command.params:
        if isinstance(option, click.Option) and (record := option.get_help_record(context)):
            extra = option.get_help_extra(context)
            default = f" Default: `{extra['default']}`." if "default" in extra else ""
            meaning = (option.help or "") + default + (" Required." if option.required else "")
            flags.append((record[0], meaning.strip()))
    return flags


def commands_tables() -> str:
    """Flags that several commands share are described once. So are commands with equal flags."""
    commands = dict(_commands(cli))
    alike: dict[tuple[tuple[str, str], ...], list[str]] = {}
    for name, command in commands.items():
        alike.setdefault(tuple(_flags(command)), []).append(name)
    uses = Counter(flag for flags in alike for flag in flags)
    shared = [flag for flag, count in uses.items() if count > 2]

    text = _table(("Shared flag", "Meaning"), [(f"`{flag}`", meaning) for flag, meaning in shared])
    for flags, names in alike.items():
        command = commands[names[0]]
        arguments = command.collect_usage_pieces(click.Context(command))[1:]
        text += f"\n### `{' '.join([names[0], *arguments])}`\n\n"
        text += command.get_short_help_str(limit=200)
        if names[1:]:
            text += f" Likewise {', '.join(f'`{name}`' for name in names[1:])}."
        if common := [f"`{flag[0].split()[0]}`" for flag in flags if flag in shared]:
            text += f" Also takes {', '.join(common)}."
        own = [f"- `{f}`: {m}" for f, m in flags if (f, m) not in shared]
        text += "\n" + ("\n" + "".join(f"{line.rstrip(': ')}\n" for line in own) if own else "")
    return text


def action_tables() -> str:
    action = yaml.safe_load((PROJECT / "action.yml").read_text("utf-8"))
    inputs = [
        (f"`{name}`", f"`{field['default']}`" if field["default"] else "", _meaning(field))
        for name, field in action["inputs"].items()
    ]
    outputs = [(f"`{name}`", _meaning(field)) for name, field in action["outputs"].items()]
    tables = _table(("Input", "Default", "Meaning"), inputs), _table(("Output", "Value"), outputs)
    return "\n".join(tables)


def _table(head: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    escaped = ([cell.replace("|", r"\|") for cell in row] for row in (head, *rows))
    first, *rest = (f"| {' | '.join(row)} |\n" for row in escaped)
    return first + "|---" * len(head) + "|\n" + "".join(rest)


def _filled(page: Path, **blocks: str) -> str:
    """The page, with each block between the two comments that name it."""
    text = page.read_text("utf-8")
    for name, block in blocks.items():
        start, end = (
            f"<!-- {name}: written by scripts/reference.py -->\n",
            f"<!-- end of {name} -->",
        )
        text = text[: text.index(start)] + start + block + text[text.index(end) :]
    return text


def generated() -> dict[Path, str]:
    """What each file should hold."""
    return {
        SCHEMA: json.dumps(schema(), indent=2) + "\n",
        CONFIGURATION: _filled(CONFIGURATION, keys=keys_table()),
        REFERENCE: _filled(REFERENCE, commands=commands_tables(), action=action_tables()),
    }


if __name__ == "__main__":
    for path, text in generated().items():
        path.write_text(text, "utf-8")
