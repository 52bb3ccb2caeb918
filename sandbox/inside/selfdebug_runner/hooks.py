"""Patches each runner when it is imported. Every Python process loads this, so it stays light."""

from __future__ import annotations

import os
import sys
from importlib import import_module
from importlib.machinery import PathFinder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

TOOLS = __file__.rsplit(os.sep, 2)[0]

_ADAPTERS = {
    "_pytest.config": "for_pytest",
    "unittest": "for_unittest",
    "doctest": "for_doctest",
    "django.test.runner": "for_django",
    "coverage.inorout": "for_coverage",
}
_DOCTEST_MAIN = f"from {__package__}.for_doctest import main; raise SystemExit(main())"


class _RunnerFinder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in _ADAPTERS else None
        if spec is None or spec.loader is None:
            return None
        loader: Any = spec.loader
        execute, get_code = loader.exec_module, loader.get_code

        def execute_and_patch(module: ModuleType) -> None:
            loader.get_code = get_code
            execute(module)
            _patch(name)

        loader.exec_module = execute_and_patch
        if name == "doctest":
            # `python -m doctest` takes the module's code and never calls exec_module.
            loader.get_code = lambda _: compile(_DOCTEST_MAIN, __file__, "exec")
        return spec


def _patch(name: str) -> None:
    import_module(f"{__package__}.{_ADAPTERS[name]}").patch(sys.modules[name])


def install() -> None:
    if any(isinstance(finder, _RunnerFinder) for finder in sys.meta_path):
        return
    for name in _ADAPTERS.keys() & sys.modules.keys():
        _patch(name)
    sys.meta_path.insert(0, _RunnerFinder())
    script = getattr(sys, "argv", [""])[0]
    if script.endswith(".py") and "test" in script.rpartition(os.sep)[2].lower():
        import_module(f"{__package__}.for_script").watch(script)
