"""Tells the jobs and steps that publish or deploy, by their names, actions and commands."""

import posixpath
import re

from selfdebug.bot.ci.workflows.document import Table, all_steps, text

_SHIPS = re.compile(r"publish|deploy|gh-pages|(?<!pre)(?<!pre-)(?<!un)releas")
_CHECKS = re.compile(r"(?<!la)test(?!.?pypi)|check|lint|dry.?run")
_ONLY_READS = re.compile(r"download|fetch|install|setup|\bget\b|coverage|report|result|artifact")
_PROFILE = re.compile(r"build[-_ ]+\(?release|release[-_ ]+(?:build|mode|profile)")
_AND = re.compile(r"[&+]|(?<![a-z])(?:and|then)(?![a-z])")
_ASIDE = re.compile(r"(?<![a-z])(?:after|once|when|if|on|to|for|with)(?![a-z])")
_ORDERS = re.compile(r"\W*+(?:deploy(?!ment)|publish|release(?:\W*+$| to ))")
_COMMAND = re.compile(
    r"\b(?:(?:uv|poetry|pdm|hatch|flit|npm|yarn|pnpm|cargo|maturin) publish|twine upload"
    r"|gh release (?!download|list|view)|(?:git|docker|gem|helm) push|gh-deploy|semantic-release"
    r"|(?:terraform|kubectl) apply|helm (?:install|upgrade)|aws s3 (?:sync|cp) (?!s3:)\S++ \"?s3:"
    r"|(?:mvn|mike|firebase|flyctl|netlify|wrangler|vercel|cdk|sam|serverless) deploy\b)"
)
_TASK = re.compile(
    r"(?:^|[;&|]) *+(?:(?:make|just|task|rake|poe|invoke|yarn|pnpm|\w++ run|tox -e|nox -s"
    r"|(?:ba)?sh|python3?|node) |(?=[\w.]++/))([\w./:-]++)"
)


def job_publishes(key: str, job: Table, *, tests: bool) -> bool:
    """`job` may be one that only calls a workflow."""
    title = re.sub(r"\$\{\{[^}]*+\}\}", "", text(job.get("name")))
    names = [each.lower() for each in (key, title, posixpath.basename(text(job.get("uses"))))]
    # `test-and-deploy` may be a job of tests that only sometimes goes on to publish.
    may_stop = "uses" in job or any("if" in step for step in all_steps(job.get("steps")))
    for name in names:
        parts = _parts(_PROFILE.sub("", name) if tests else name)
        if any(map(_ships, parts)) and not (may_stop and any(map(_checks, parts))):
            return True
    return "environment" in job and not (tests and any(map(_checks, names)))


def step_publishes(title: str, action: str, script: str) -> bool:
    """Only an order counts in a title: "Deploy the site", and not "Read the release notes"."""
    lines = [line.strip() for line in script.replace("\\\n", " ").split("\n")]
    lines = [line for line in lines if not line.startswith("#") and "--dry-run" not in line]
    tasks = (posixpath.basename(task).lower() for line in lines for task in _TASK.findall(line))
    names = [
        action.lower(),
        *(part for part in _parts(title.lower()) if _ORDERS.match(part)),
        # `make release` is often just a build.
        *(task.replace("release", "") for task in tasks),
    ]
    is_named_so = any(_ships(name) and not _ONLY_READS.search(name) for name in names)
    return is_named_so or any(map(_COMMAND.search, lines))


def _parts(name: str) -> list[str]:
    return _AND.split(name)


def _ships(name: str) -> bool:
    return bool(_SHIPS.search(name)) and not _checks(name)


def _checks(name: str) -> bool:
    """`test-deploy` does, and `deploy-after-tests` does not."""
    return bool(_CHECKS.search(_ASIDE.split(name, maxsplit=1)[0]))
