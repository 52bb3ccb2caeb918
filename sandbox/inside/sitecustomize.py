"""Python imports this at start-up when its folder is on PYTHONPATH. It hooks the test runners."""

import os
import sys
from importlib import import_module


def _start() -> None:
    hooks = import_module("selfdebug_runner.hooks")
    sys.path[:] = [entry for entry in sys.path if entry != hooks.TOOLS]

    ours = sys.modules.pop("sitecustomize")
    try:
        import_module("sitecustomize")
    except ModuleNotFoundError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", ours)
        if "SELFDEBUG_REQUEST" in os.environ:
            hooks.install()


if __name__ == "sitecustomize":
    _start()
