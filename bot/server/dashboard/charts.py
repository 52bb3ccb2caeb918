"""Lays out stacked bars in percentages, so that a plot fits any width with its text unscaled."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

_GAP = 0.2
_MOST_LABELS = 4


@dataclass(frozen=True)
class Column:
    label: str
    values: tuple[float, ...]
    """One for each series."""
    cells: tuple[str, ...]
    """Its row of the table; none if there is nothing to say."""


@dataclass(frozen=True)
class Bar:
    style: str
    x: float
    y: float
    width: float
    height: float
    tip: str


@dataclass(frozen=True, kw_only=True)
class Chart:
    title: str
    headline: str
    """Empty if there is nothing to plot."""
    note: str
    series: dict[str, str]
    """Each one's name, by its CSS class."""
    headings: tuple[str, ...]
    columns: Sequence[Column]
    top: float = 1
    spell: Callable[[float], str] = "{:.0%}".format

    def ticks(self) -> list[tuple[float, str]]:
        return [(100 - 100 * share, self.spell(self.top * share)) for share in (0, 0.5, 1)]

    def labels(self) -> list[tuple[float, str]]:
        count = len(self.columns)
        short = all(len(column.label) < 3 for column in self.columns)
        every = math.ceil(count / (_MOST_LABELS * (3 if short else 1)))
        shown = range((every - 1) // 2, count, every)
        return [(round(100 * (at + 0.5) / count, 2), self.columns[at].label) for at in shown]

    def bars(self) -> Iterator[Bar]:
        slot = 100 / len(self.columns)
        for at, column in enumerate(self.columns):
            if not column.cells:
                continue
            said = zip(self.headings[1:], column.cells, strict=True)
            tip = f"{column.label}: " + ", ".join(f"{name.lower()} {cell}" for name, cell in said)
            x, y = slot * (at + _GAP / 2), 100.0
            for style, value in zip(self.series, column.values, strict=True):
                if height := 100 * value / self.top:
                    y -= height
                    yield Bar(style, x, y, slot * (1 - _GAP), height, tip)


def round_up(value: float) -> float:
    """The top of an axis, whose half is a round number too."""
    if value <= 0:
        return 1
    unit = 10.0 ** math.floor(math.log10(value))
    return next((step * unit for step in (1, 2, 3, 4, 6, 8) if step * unit >= value), 10 * unit)
