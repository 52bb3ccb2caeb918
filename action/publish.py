"""The step that pushes. It runs no repo code and calls no model, so it is cheap to run again."""

from urllib.parse import quote

from selfdebug.action import artifact
from selfdebug.action.console import Console
from selfdebug.action.inputs import Inputs
from selfdebug.bot.github import markdown
from selfdebug.bot.github.client import GitHubClient
from selfdebug.bot.github.delivery import Delivery, Status
from selfdebug.bot.records.run import Outcome
from selfdebug.bot.sanitize import single_line
from selfdebug.bot.triggers.deliver import config_for, deliver

_NEEDS_A_PERSON = (
    Status.BRANCH_ONLY,
    Status.MOVED,
    Status.TAKEN_OVER,
    Status.CANNOT_PUSH,
    Status.NOT_RERUN,
)
_RETRY = "Re-run the failed job to finish this. The patch is in this run's artifact."


def run(inputs: Inputs, console: Console) -> int:
    handover = artifact.load_handover(inputs.folder)
    console.set_outputs(artifact.file_outputs(inputs.folder))
    with GitHubClient.from_environ(inputs.environ) as client:
        deliveries = deliver(
            client, inputs.repo, handover, config_for(client, inputs.repo, handover)
        )
    failed = any(delivery.status is Status.FAILED for delivery in deliveries)
    outcome = str(Outcome.ERROR) if failed else handover.outcome
    url = next((each.url for each in deliveries if each.opened or each.commit), "")
    console.set_outputs({"outcome": outcome, "pr-url": url})
    for delivery in deliveries:
        _log(console, delivery)
    items = "\n".join(map(_item, deliveries))
    console.summarise(["## selfdebug: delivery", items, _RETRY if failed else ""])
    return Outcome.ERROR.exit_code if failed else 0


def _log(console: Console, delivery: Delivery) -> None:
    if delivery.status is Status.FAILED:
        console.annotate("error", delivery.message)
    elif delivery.status in _NEEDS_A_PERSON:
        console.annotate("warning", delivery.message)
    else:
        console.say(single_line(delivery.message, 1000))


def _item(delivery: Delivery) -> str:
    link = f" [Open]({quote(delivery.url, safe=':/?=#%')})" if delivery.url else ""
    status = delivery.status.replace("_", " ").capitalize()
    return f"- **{status}**: {markdown.inline(delivery.message, 2000)}{link}"
