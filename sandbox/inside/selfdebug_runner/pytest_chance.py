"""What makes one run of pytest differ from the next: plugins that draw seeds or reorder."""

from __future__ import annotations

from typing import Any


def reorderers(config: Any) -> dict[str, bool]:
    """The plugins in use that reorder tests, and whether each is left to draw its own seed."""
    option, found = vars(config.option), {}
    if "randomly_seed" in option:
        found["pytest-randomly"] = option["randomly_seed"] == "default"
    if "random_order_seed" in option:
        given = [not option[f"random_order_{n}"].startswith("default:") for n in ("seed", "bucket")]
        if any(given) or option["random_order_enabled"]:
            found["random-order"] = not given[0]
    if option.get("numprocesses"):
        found["xdist"] = False
    return found


def drawn_seeds(config: Any, plugins: dict[str, bool]) -> dict[str, str]:
    options = {"pytest-randomly": "randomly_seed", "random-order": "random_order_seed"}
    return {
        name: str(getattr(config.option, options[name])).removeprefix("default:")
        for name, draws in plugins.items()
        if draws
    }


def hypothesis_seed(item: Any) -> int | None:
    """The seed that Hypothesis drew for a test that has just run."""
    return getattr(getattr(item, "function", None), "_hypothesis_internal_use_generated_seed", None)
