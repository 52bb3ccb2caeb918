"""A workflow file's values, whatever shape their author gave them."""

from selfdebug.bot.errors import ConfigError
from selfdebug.bot.yamlfile import Value, read_yaml

Table = dict[str, Value]


def read_document(data: bytes, path: str) -> Table:
    document = mapping(read_yaml(data, path))
    if not mapping(document.get("jobs")):
        raise ConfigError(f"{path} has no `jobs`, so it is no workflow; correct or remove it")
    return document


def mapping(value: Value) -> Table:
    return value if isinstance(value, dict) else {}


def items(value: Value) -> list[Value]:
    return value if isinstance(value, list) else [] if value is None else [value]


def text(value: Value) -> str:
    return value if isinstance(value, str) else ""
