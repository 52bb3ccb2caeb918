"""Hooks the warm runner into this one process, after the reporter has hooked itself in."""

import os
import sys
from importlib import import_module


def _start() -> None:
    folder = __file__.rpartition(os.sep)[0]
    sys.path[:] = [entry for entry in sys.path if entry != folder]
    paths = os.environ["PYTHONPATH"].split(os.pathsep)
    os.environ["PYTHONPATH"] = os.pathsep.join(path for path in paths if path != folder)
    # Found only while the tools are on the path, which the reporter takes them off.
    import_module("selfdebug_warm")
    import_module("selfdebug_supervisor.wire")

    del sys.modules["sitecustomize"]
    import_module("sitecustomize")
    if os.environ.pop("SELFDEBUG_RUNNER") == "unittest":
        import_module("selfdebug_warm.for_unittest").patch()
    else:
        plugins = filter(None, [os.environ.get("PYTEST_PLUGINS"), "selfdebug_warm.for_pytest"])
        os.environ["PYTEST_PLUGINS"] = ",".join(plugins)


if __name__ == "sitecustomize":
    _start()
