"""Writes rows with their format's version, and checks each line that it reads."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TypeVar

from pydantic import TypeAdapter, ValidationError

from selfdebug.bot.drafts import writing
from selfdebug.bot.solve.jsonl import Row, bad_line, check_version, read_own_rows

T = TypeVar("T")
FORMAT_VERSION = 1


def stamp_of(model: str) -> str:
    """Changes when a model's folder is trained anew. Empty for a name that is no such folder."""
    written = [file.stat().st_mtime_ns for file in Path(model).glob("*.safetensors")]
    return str(max(written, default=""))


def write_rows(path: Path, rows: Iterable[Mapping[str, object]]) -> None:
    with writing(path) as draft, draft.open("w", encoding="ascii") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)


def write_all(path: Path, items: Iterable[T], adapter: TypeAdapter[T]) -> None:
    rows = (adapter.dump_python(item, mode="json") for item in items)
    write_rows(path, ({"format_version": FORMAT_VERSION, **row} for row in rows))


def read_all(path: Path, adapter: TypeAdapter[T]) -> list[T]:
    return [checked(row, adapter, path, number) for number, row in read_own_rows(path)]


def checked(row: Row, adapter: TypeAdapter[T], path: Path, number: int) -> T:
    check_version(row, FORMAT_VERSION, path, number)
    try:
        return adapter.validate_python(row)
    except ValidationError as invalid:
        first = invalid.errors()[0]
        place, why = ".".join(map(str, first["loc"])), first["msg"].removeprefix("Value error, ")
        raise bad_line(path, number, f"`{place}`: {why}" if place else why) from None
