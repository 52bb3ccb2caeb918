"""Between a config and the conditions that a PR's marker remembers of its proof."""

from selfdebug.bot.ci.failed_job import CIJob, replay
from selfdebug.bot.config import Config
from selfdebug.bot.github.markers import Conditions
from selfdebug.bot.records.run import RunRecord
from selfdebug.bot.triggers.context import Context
from selfdebug.sandbox.contract import Toolchain
from selfdebug.sandbox.languages.python.interpreters import HostPythons


def conditions_of(
    context: Context, record: RunRecord, config: Config, job: CIJob | None
) -> Conditions | None:
    """`config` and `job` are those that the record's tests ran under."""
    workflow, _, name = (record.setting.job if record.setting else "").partition(": ")
    job = job or CIJob(workflow=workflow, name=name)
    added = dict({**job.env, **config.env}.items() - context.config.env.items())
    named = (job.workflow, job.name, job.event) if job.workflow else ("", "", "")
    return Conditions.of(record, added, context.settings.secrets, named)


def config_under(conditions: Conditions, config: Config) -> tuple[Config, CIJob | None]:
    """As for CI's version, the config's own `python` or `image` wins."""
    variables = {name: value for name, _, value in (v.partition("=") for v in conditions.variables)}
    config = config.overridden(
        directory=conditions.directory or None,
        python=config.python if config.python or config.image else conditions.python,
    )
    if not (conditions.workflow and conditions.job):
        return config.overridden(test=conditions.test or None, env=config.env | variables), None
    # The steps are read afresh, since they must fit the tree that is tested now.
    job = CIJob(
        workflow=conditions.workflow,
        name=conditions.job,
        event=conditions.event,
        command=conditions.test,
        env=variables,
    )
    return replay(config, job)


def can_get_python(context: Context, version: str) -> bool:
    settings = context.settings
    if settings.toolchain is Toolchain.IMAGE:
        return True
    return any(HostPythons(settings.environ, ()).matching(version))
