"""Reads YAML as people type it: every scalar stays text, so 3.10 is not 3.1 nor `on` True."""

import yaml

from selfdebug.bot.errors import ConfigError
from selfdebug.bot.text import decode

MAX_BYTES = 512 * 1024
MAX_DEPTH = 32
MAX_VALUES = 50_000

Value = str | list["Value"] | dict[str, "Value"] | None
_NULLS = {"", "~", "null", "Null", "NULL"}


def read_yaml(data: bytes, name: str) -> Value:
    """Raises ConfigError, with `name` and the line, for anything that is not one sane document."""
    if len(data) > MAX_BYTES:
        raise ConfigError(f"{name} is larger than {MAX_BYTES // 1024} KiB; shorten it")
    text = decode(data).rstrip("\x1a")
    # Copying from a web page or a chat turns indentation into no-break spaces.
    text = "\n".join(_plain_margins(line) for line in text.split("\n"))
    try:
        _check_depth(text, name)
        root = yaml.compose(text, yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        remedy = "indent with spaces" if r"'\t'" in str(error.problem) else "correct the YAML"
        raise ConfigError(f"{name}{line}: {error.problem}; {remedy}") from error
    except yaml.YAMLError as error:
        problem = str(error).splitlines()[0]
        raise ConfigError(f"{name}: {problem}; save it as plain UTF-8 text") from error
    return None if root is None else _Builder(name).build(root, 0)


def _plain_margins(line: str) -> str:
    body = line.lstrip(" \xa0")
    return (" " * (len(line) - len(body)) + body.replace(":\xa0", ": ")).rstrip(" \t\xa0")


def _check_depth(text: str, name: str) -> None:
    # The composer recurses, so nesting is measured first, on the flat stream of events.
    depth = 0
    for event in yaml.parse(text, yaml.BaseLoader):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            raise ConfigError(f"{name} is nested more than {MAX_DEPTH} deep; flatten it")


class _Builder:
    def __init__(self, name: str) -> None:
        self._name = name
        self._values = 0

    def build(self, node: yaml.Node, depth: int) -> Value:
        self._values += 1
        if self._values > MAX_VALUES or depth > MAX_DEPTH:
            raise ConfigError(
                f"{self._name} expands past {MAX_VALUES} values or {MAX_DEPTH} levels; "
                "use fewer aliases"
            )
        if isinstance(node, yaml.ScalarNode):
            return None if node.style is None and node.value in _NULLS else str(node.value)
        if isinstance(node, yaml.SequenceNode):
            return [self.build(item, depth + 1) for item in node.value]
        mapping: dict[str, Value] = {}
        for key, value in node.value:
            place = f"{self._name}, line {key.start_mark.line + 1}"
            if not isinstance(key, yaml.ScalarNode):
                raise ConfigError(f"{place}: a key must be plain text; quote the value")
            if key.value in mapping:
                raise ConfigError(f"{place}: the key {key.value!r} appears twice; keep one")
            mapping[key.value] = self.build(value, depth + 1)
        return mapping
