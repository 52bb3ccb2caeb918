"""Writes the workflow file that gives a repo all three uses of the Action."""

import json
import re
from collections.abc import Sequence
from importlib.resources import files
from string import Template

from selfdebug.bot.errors import ConfigError
from selfdebug.bot.github.markers import BRANCH_PREFIX
from selfdebug.bot.sanitize import single_line

DEFAULT_ACTION = "YOUR_ORG/selfdebug@main"
"""A placeholder. A public account's name cannot hold an underscore, so no stranger can own it."""
DEFAULT_CRON = "23 4 * * *"
"""Off the hour, when GitHub delays the most scheduled runs."""
ENTERPRISE_FOLDER = "action/enterprise"

_ACTION = re.compile(r"[\w.-]+/[\w./-]+@[\w./+-]+|\./[\w./-]*|\$/[\w./-]+", re.ASCII)
_CRON = re.compile(r"[\w*,/-]+( [\w*,/-]+){4}", re.ASCII)
_GLOB = re.compile(r"[\\*?+\[\]]|^!")
# What JSON leaves as it is, but YAML refuses or reads as a line break.
_NOT_YAML = re.compile("[\x7f-\x9f\u2028\u2029\ud800-\udfff\ufeff\ufffe\uffff]")


class _Template(Template):
    delimiter = "%"  # `$` belongs to GitHub's expressions.


def render_workflow(
    *,
    workflows: Sequence[str],
    action: str = DEFAULT_ACTION,
    model: str = "",
    base_url: str = "",
    cron: str = DEFAULT_CRON,
) -> str:
    """`workflows` are the display names of those to watch, and `action` is the `uses:` value."""
    cron = " ".join(cron.split())
    if not _ACTION.fullmatch(action):
        raise ConfigError(f"{single_line(action)!r} is not an action; give it as owner/name@ref")
    if not _CRON.fullmatch(cron):
        raise ConfigError(f"{cron[:100]!r} is not a schedule; give five fields, as {DEFAULT_CRON}")
    inputs = {"model": model, "base-url": base_url}
    template = (files("selfdebug.bot.github") / "templates/workflow.yml").read_text("utf-8")
    return _Template(template).substitute(
        workflow_run=_trigger(workflows),
        cron=_quoted(cron),
        action=action,
        # Enterprise Server may not know this key, and a workflow with an unknown key never starts.
        queue="" if action == for_enterprise_server(action) else "  queue: max\n",
        branch_prefix=BRANCH_PREFIX,
        model_inputs="".join(f"{' ' * 10}{k}: {_quoted(v)}\n" for k, v in inputs.items() if v),
    )


def is_placeholder(action: str) -> bool:
    """Ours, or the docs' `OWNER/REPO@COMMIT` typed as it stands."""
    return action.startswith(("YOUR_ORG/", "OWNER/REPO@")) or action.endswith("@COMMIT")


def for_enterprise_server(action: str) -> str:
    """The `uses:` value of the variant whose artifacts work on GitHub Enterprise Server."""
    path, at, ref = action.partition("@")
    return f"{path.rstrip('/').removesuffix(f'/{ENTERPRISE_FOLDER}')}/{ENTERPRISE_FOLDER}{at}{ref}"


def _trigger(workflows: Sequence[str]) -> str:
    """Nothing if there are none, because GitHub refuses an empty list."""
    patterns = [_GLOB.sub(r"\\\g<0>", name) for name in dict.fromkeys(workflows) if name.strip()]
    items = "".join(f"      - {_quoted(pattern)}\n" for pattern in patterns)
    return f"  workflow_run:\n    workflows:\n{items}    types: [completed]\n" if items else ""


def _quoted(text: str) -> str:
    quoted = json.dumps(text, ensure_ascii=False)
    return _NOT_YAML.sub(lambda found: f"\\u{ord(found[0]):04x}", quoted)
