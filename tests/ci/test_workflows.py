"""Reading a job of a workflow. Nothing is run."""

import textwrap

import pytest

from selfdebug.bot.ci.workflows.expressions import fill
from selfdebug.bot.ci.workflows.job import Known
from selfdebug.bot.ci.workflows.reader import all_jobs, find_test_job, read_job
from selfdebug.bot.errors import ConfigError
from selfdebug.sandbox.contract import RUNNER_TEMP, Progress, Service
from tests.support.repos import write_files
from tests.support.shared import SHARED

MATRIX = """
on: push
env: {LEVEL: workflow, TOKEN: "${{ secrets.TOKEN }}"}
jobs:
  lint:
    steps:
      - run: pip install ruff==0.5.0
      - run: ruff check .
        working-directory: api
  test:
    runs-on: ${{ matrix.os }}
    defaults: {run: {working-directory: api}}
    env: {LEVEL: job}
    strategy:
      matrix:
        os: [windows-latest, ubuntu-latest]
        python: [3.10, 3.12]
        include: [{python: 3.10, pg: 15}, {python: 3.12, pg: 16, extra: fast}]
    services:
      db:
        image: postgres:${{ matrix.pg }}
        env: {POSTGRES_PASSWORD: pw}
        ports: [5432]
        options: --health-cmd "pg_isready -U me" --health-retries 5 -e TZ=UTC
    steps:
      - uses: actions/setup-python@v6
        with: {python-version: "${{ matrix.python }}"}
      - run: sudo apt-get install libpq-dev
      - run: pip install -e ".[${{ matrix.extra || 'plain' }}]"
      - run: pip install old
        if: matrix.python == '3.10'
      - run: echo "DATA=$GITHUB_WORKSPACE/data" >> $GITHUB_ENV
      - run: ruff check .
      - run: coverage run -m pytest --cov=api
        env: {PORT: "${{ job.services.db.ports[5432] }}"}
"""


def read(text, **known):
    return read_job(textwrap.dedent(text).encode(), "ci.yml", Known(**known))


def steps(listed, more="", **known):
    return read(f"jobs: {{a: {{{more}steps: [{listed}]}}}}", **known)


def scripts(job):
    return [step.script for step in job.steps if not step.skip]


def test_the_failed_leg_is_read_with_its_matrix_values():
    job = read(MATRIX, job="test (ubuntu-latest, 3.12)", script="ruff check .")

    assert (job.python, job.folder, job.main_step.script) == ("3.12", "api", "ruff check .")
    assert scripts(job)[:2] == ["sudo apt-get install libpq-dev", 'pip install -e ".[fast]"']
    assert job.steps[-1].env == {"LEVEL": "job", "TOKEN": "", "PORT": "5432"}
    env = {"POSTGRES_PASSWORD": "pw", "TZ": "UTC"}
    assert job.services[0] == Service(
        name="db", image="postgres:16", env=env, ports={5432: 5432}, health="pg_isready -U me"
    )


@pytest.mark.parametrize(
    "save",
    [
        str.encode,
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
    ],
)
def test_with_no_failed_job_a_linux_leg_of_the_test_job_is_read(save):
    job = read_job(save(MATRIX), "ci.yml", Known())

    assert job.name == "test (ubuntu-latest, 3.10)"
    assert scripts(job)[1:3] == ['pip install -e ".[plain]"', "pip install old"]


def test_every_leg_is_listed_with_why_it_cannot_run(tmp_path):
    write_files(tmp_path, {".github/workflows/ci.yml": MATRIX})

    listed = {job.name: (job.tests, job.skip) for job in all_jobs(tmp_path, Known())}

    assert len(listed) == 5 and listed["lint"] == (False, "")
    assert listed["test (ubuntu-latest, 3.12)"] == (True, "")
    assert listed["test (windows-latest, 3.12)"] == (True, "it runs on Windows")


def workflows(root, **texts):
    write_files(root, {f".github/workflows/{name}.yml": text for name, text in texts.items()})
    return Known(read=lambda path: (root / path).read_text())


def test_only_the_jobs_that_a_change_starts_are_listed(tmp_path):
    known = workflows(
        tmp_path,
        tagged="{on: {push: {tags: ['*']}}, jobs: {wheels: {steps: [run: make]}}}",
        ci="""
        on: [push, pull_request, schedule]
        jobs:
          pulls: {if: "github.event_name == 'pull_request'", steps: [run: make]}
          nightly: {if: "github.event_name == 'schedule'", steps: [run: make]}
          tag: {if: "startsWith(github.ref, 'refs/tags/')", steps: [run: make]}
          after: {needs: tag, steps: [run: make]}
          gate: {needs: [tag, pulls], if: always(), steps: [run: echo done]}
          benchmark: {steps: [run: make]}
          downstream:
            steps: [{uses: actions/checkout@v5, with: {repository: a/b}}, run: pytest]
          beside:
            steps:
              - {uses: actions/checkout@v5, with: {repository: a/b, path: b}}
              - {uses: actions/checkout@v5, with: {path: own}}
              - run: pytest b
          wheels: {steps: [run: ./prepare.sh, uses: pypa/cibuildwheel@v3]}
          sum: {steps: [{uses: actions/download-artifact@v5, with: {pattern: c-*}}, run: make]}
        """,
    )

    assert {job.name: job.skip for job in all_jobs(tmp_path, known)} == {
        "pulls": "",
        "gate": "it has no step that can run here",
        "benchmark": "it measures speed",
        "downstream": "it needs the repo a/b",
        "beside": "it needs the repo a/b",
        "wheels": "the action pypa/cibuildwheel is not run",
        "sum": "it gathers what other jobs built",
    }
    assert find_test_job(tmp_path, known, []) is None


def test_legs_share_a_key_whatever_their_names_and_the_plainest_is_the_main_job(tmp_path):
    known = workflows(
        tmp_path,
        _shared="""
        on: workflow_call
        jobs:
          hooks: {steps: [run: node --test]}
          suite:
            name: ${{ matrix.os }} / ${{ matrix.deps.name }}
            strategy: {matrix: {os: [linux], cov: [true], deps: [name: lowest, name: locked]}}
            steps: [run: uv run --no-sync pytest]
        """,
        ci="{on: push, jobs: {all: {uses: ./.github/workflows/_shared.yml}}}",
    )

    assert [job.key[1] for job in all_jobs(tmp_path, known)] == ["hooks", "suite", "suite"]
    assert find_test_job(tmp_path, known, []).name == "all / linux / locked"


@pytest.mark.parametrize("here", ["./", "$/", "$//"])
def test_the_repos_own_actions_are_followed_with_their_inputs_and_outputs(here):
    files = {
        "./outer/action.yml": f"runs: {{steps: [{{uses: {here}inner, with: {{extra: fast}}}}]}}",
        "./inner/action.yaml": "runs:\n  steps:\n  - run: pip install .[${{ inputs.extra }}]",
        "./pick/action.yml": "outputs: {it: {value: '${{ steps.own.outputs.it }}'}}\n"
        "runs: {steps: [{id: own, run: ./pick}]}",
    }
    uses = f"{{uses: {here}outer}}, {{uses: {here}other}}, {{id: pick, uses: {here}pick}}"
    listed = uses + ", run: 'pytest ${{ steps.pick.outputs.it }}'"

    install, other, pick, test = steps(listed, read=lambda path: files.get(path, "")).steps

    assert install.script == "pip install .[fast]" and "is not run" in other.skip
    assert test.at_run_time(Progress(outputs={pick.key: {"it": "unit"}})).script == "pytest unit"


def test_a_condition_is_decided_as_late_as_it_must_be():
    job = steps(
        "{run: a, if: github.event_name == 'schedule'}, {run: b, if: failure()}, "
        "{run: c, if: env.LATE == 'yes'}"
    )

    [late] = job.steps
    assert late.at_run_time(Progress()) is None
    assert late.at_run_time(Progress(env={"LATE": "yes"})).script == "c"


@pytest.mark.parametrize(
    ("between", "script"),
    [("{wait: [other, site]}", "serve"), ("{wait-all: }", "serve"), ("{wait: b}", "(\nserve\n) &")],
)
def test_a_step_stays_in_the_background_unless_it_is_waited_for(between, script):
    job = steps(f"{{id: site, background: true, run: serve}}, {between}, parallel: [run: pytest]")

    assert scripts(job) == [script, "pytest"]


@pytest.mark.parametrize("here", ["./", "$/"])
def test_a_called_workflow_gets_its_inputs(here):
    caller = f"jobs:\n  ci:\n    uses: {here}called.yml\n    with: {{extra: fast}}"
    called = """
        on: {workflow_call: {inputs: {extra: {}, folder: {default: api}}}}
        jobs:
          unit:
            steps:
              - run: cd ${{ inputs.folder }} && pytest -m ${{ inputs.extra }}
    """

    job = read(caller, job="ci / unit", read={"called.yml": textwrap.dedent(called)}.get)

    assert (scripts(job), job.folder) == (["cd api && pytest -m fast"], "api")


@pytest.mark.parametrize(
    ("step", "script", "skip"),
    [
        ("uses: pre-commit/action@v3", "uvx pre-commit run --show-diff-on-failure --all-files", ""),
        ("{uses: psf/black@stable, with: {version: 24.1.0}}", "uvx --from black==24.1.0", ""),
        ("{uses: astral-sh/ruff-action@v3, with: {args: format}}", "uvx ruff format .", ""),
        ("uses: snok/install-poetry@v1", "uv tool install --no-config poetry", ""),
        ("uses: codecov/codecov-action@v5", "", "the action codecov/codecov-action is not run"),
        ("uses: some/unpack@release/v2", "", "the action some/unpack is not run"),
        ("run: 'notify ${{ secrets.HOOK }}'", "notify", "it needs secrets.HOOK"),
        ("{run: notify, env: {A: '${{ github.token }}'}}", "notify", "it needs github.token"),
        ("{run: pytest, env: {A: '${{ secrets.A }}'}}", "pytest", ""),
        ("{run: uv sync, env: {A: '${{ secrets.A }}'}}", "uv sync", ""),
        ("{run: rclone sync a b, env: {A: '${{ secrets.A }}'}}", "rclone", "it needs secrets.A"),
        ("{run: dir, shell: pwsh}", "dir", "its shell is pwsh"),
        ("{run: uv publish, if: github.ref == 'a'}", "uv publish", "it publishes or deploys"),
    ],
)
def test_a_step_is_run_or_skipped_with_a_reason(step, script, skip):
    job = steps(step, read=lambda path: "")

    assert job.steps[0].script.startswith(script) and (job.steps[0].skip, job.skip) == (skip, "")


@pytest.mark.parametrize(
    ("listed", "more"),
    [
        ("run: pytest, run: python -m twine upload dist/*", ""),
        ("run: pytest, uses: pypa/gh-action-pypi-publish@release/v1", ""),
        ("run: ./ship.sh", "environment: production, "),
        ("run: ./ship.sh", "name: Deploy the site, "),
        ("run: ./ship.sh", "name: deploy-after-tests, "),
        ("run: pytest, run: ./ship.sh", "name: Test and deploy, "),
        ("run: pytest, run: ./ship.sh", "name: release, "),
        ("{name: Deploy to production, run: ./ship.sh}", ""),
        ("{name: Build and publish, run: ./ship.sh}", ""),
        ("run: make deploy", ""),
        ("run: cd site && npm run deploy:prod", ""),
        ("run: scripts/publish.sh", ""),
        ("{run: aws s3 sync site s3://site, env: {KEY: '${{ secrets.KEY }}'}}", ""),
    ],
)
def test_a_job_that_publishes_or_deploys_is_never_run(listed, more):
    assert steps(listed, more).skip == "it publishes or deploys"


@pytest.mark.parametrize(
    ("listed", "more"),
    [
        ("{name: Release build, run: cargo test --release}", "name: build-release, "),
        ("uses: robinraju/release-downloader@v1, run: pytest", ""),
        ("run: gh release download v1, run: make release", "name: With pre-releases, "),
        ("run: pytest, {name: Publish coverage, run: coverage xml}", ""),
        ("run: mypy deploy, run: make check-deploy", "name: Lint the deploy scripts, "),
        ("{name: Publish (dry run), run: cargo publish --dry-run}", ""),
        ("run: pytest, {run: ./ship.sh, if: github.ref_type == 'tag'}", "name: test-and-deploy, "),
    ],
)
def test_a_job_that_only_speaks_of_releases_is_run(listed, more):
    job = steps(listed, more)

    assert not job.skip and not any("publishes" in step.skip for step in job.steps)


def test_a_leg_whose_folder_is_not_known_runs_only_when_it_is_named():
    computed = "strategy: {matrix: {part: '${{ fromJSON(needs.find.outputs.parts) }}'}}, "
    listed = "{run: npm ci, working-directory: 'src/${{ matrix.part }}'}"

    assert steps(listed, computed).steps[0].skip == "its folder depends on matrix.part"
    [named] = steps(listed, computed, job="a (api)").steps
    assert (named.directory, named.skip) == ("src/api", "")


def test_a_workflow_that_is_called_to_deploy_is_never_run(tmp_path):
    known = workflows(
        tmp_path,
        ship="{on: workflow_call, jobs: {go: {steps: [run: ./go.sh]}}}",
        ci="""
        on: push
        jobs:
          deploy: {uses: ./.github/workflows/ship.yml}
          try: {uses: ./.github/workflows/ship.yml}
        """,
    )

    listed = {job.name: job.skip for job in all_jobs(tmp_path, known)}

    assert listed == {"deploy / go": "it publishes or deploys", "try / go": ""}


def test_poetrys_action_tells_later_steps_where_its_environment_is():
    assert (
        'VENV=.venv/bin/activate >>"$GITHUB_ENV"'
        in scripts(steps("uses: snok/install-poetry@v1"))[0]
    )


def test_the_set_up_actions_name_the_toolchains():
    job = steps(
        "{uses: astral-sh/setup-uv@v7, with: {version: 0.9.x}}, uses: dtolnay/rust-toolchain@1.80, "
        "{uses: actions/setup-node@v4, with: {node-version: 22}}"
    )

    assert job.toolchains == {"uv": "0.9.*", "Rust": "1.80", "Node": "22"}


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("matrix.n < 24 && 'old' || ''", "old"),
        ("format('py{0}', matrix.N)", "py17"),
        ("contains(fromJSON('[1, 17]'), matrix.n)", "true"),
        ("matrix.absent", ""),
        ("secrets.KEY || 'default'", "${{ secrets.KEY }}"),
        ("toJSON(secrets)", "${{ secrets }}"),
        ("1 +", "${{ a malformed expression }}"),
        ("(" * 100 + "1" + ")" * 100, "${{ an expression nested over 20 deep }}"),
    ],
)
def test_expressions(expression, value):
    assert fill("${{ " + expression + " }}", {"matrix": {"n": "17"}}) == value


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("name: CI", "no `jobs`"),
        (MATRIX, "no job named 'gone'"),
        ("jobs: {" + ", ".join(f"j{n}: x" for n in range(101)) + "}", "more than 100 jobs"),
    ],
)
def test_what_cannot_be_read_is_one_line(text, words):
    with pytest.raises(ConfigError, match=words):
        read(text, job="gone")


def jobs_like(job, start=""):
    return f"{start}jobs:\n  j: &job {job}\n" + "".join(f"  j{n}: *job\n" for n in range(98))


AXES = ", ".join(f"{axis}: [1, 2, 3, 4, 5, 6, 7, 8]" for axis in "abcd")
MULTIPLIED = {
    "aliases": jobs_like(f"{{steps: [&s {{run: {'x' * 16_000}}}{', *s' * 150}]}}"),
    "expressions": jobs_like(
        "{steps: [" + "{name: '${{ env.A }}'}, " * 150 + "]}", f"env: {{A: {'x' * 90_000}}}\n"
    ),
    "actions": jobs_like("{steps: [" + "{uses: ./own}, " * 150 + "]}"),
    "matrices": jobs_like(f"{{strategy: {{matrix: {{{AXES}, exclude: [{'{a: 0}, ' * 200}]}}}}}}"),
}


@pytest.mark.parametrize("name", MULTIPLIED)
def test_parts_that_multiply_are_refused(name):
    action = "#" * 90_000 + "\nruns: {steps: [{run: pytest}]}"

    with pytest.raises(ConfigError, match=r"expands past|operations to expand"):
        read_job(MULTIPLIED[name].encode(), "ci.yml", Known(read=lambda path: action))


def test_a_workflow_that_is_not_read_is_listed_with_the_reason(tmp_path):
    plain = "{on: push, jobs: {lint: {steps: [run: make]}}}"
    more = {f"z{n:02}": plain for n in range(38)}
    large = "on: push\n" + MULTIPLIED["matrices"]
    known = workflows(tmp_path, a=plain, broken="jobs: [", large=large, **more)

    listed = {job.name.rpartition("/")[2]: job.skip for job in all_jobs(tmp_path, known)}

    assert len(listed) == 41 and listed["lint"] == "" and "line 1" in listed["broken.yml"]
    assert "operations to expand" in listed["large.yml"]
    assert listed["z37.yml"] == "only 40 workflows are read"


# Model-labelled: the job, its Python, and a part of the step that tests.
USUAL = {
    "anyhow-ci.yml": ("Rust stable", "", "cargo test"),
    "attrs-ci.yml": ("Tests & Mypy on ${{ matrix.python-version }}", "", "tox"),
    "cleo-tests.yaml": ("Ubuntu / 3.9", "3.9", "poetry run pytest"),
    "click-tests.yaml": ("3.14", "3.14", "tox run"),
    "cobra-test.yml": ("ubuntu | 1.24.x", "", "make richtest"),
    "django-debug-toolbar-test.yml": ("sqlite (3.10)", "3.10", "tox"),
    "express-ci.yml": ("Node.js 26 - ubuntu-latest", "", "npm run test-ci"),
    "httpx-test-suite.yml": ("Python 3.9", "3.9", "scripts/test"),
    "jupyter_core-test.yml": ("build (ubuntu-latest, 3.12)", "3.12", "hatch run cov:test"),
    "more-itertools-python-app.yml": ("build (3.10)", "3.10", "make coverage"),
    "packaging-test.yml": ("Ubuntu / 3.10", "3.10", "nox"),
    "pytest-xdist-test.yml": ("test (py39-pytestlatest, ubuntu-latest)", "3.9", "tox run"),
    "requests-run-tests.yml": ("build (3.10, ubuntu-22.04)", "3.10", "make ci"),
    "typer-test.yml": ("test (ubuntu-latest, 3.14, highest)", "3.14", "scripts/test"),
    "unearth-ci.yml": ("Testing (3.9, ubuntu-latest)", "3.9", "nox"),
}


def real(name, **known):
    return read_job((SHARED / "data/workflows" / name).read_bytes(), name, Known(**known))


@pytest.mark.shared
@pytest.mark.parametrize("name", USUAL)
def test_real_workflows_give_their_test_job(name):
    *expected, test = USUAL[name]

    job = real(name)

    assert [job.name, job.python] == expected and test in job.main_step.script


@pytest.mark.shared
def test_real_workflows_give_the_leg_that_failed():
    assert {file.name for file in (SHARED / "data/workflows").iterdir()} >= USUAL.keys()
    toolbar = real("django-debug-toolbar-test.yml", job="postgres (3.12, psycopg3)")
    typer = real("typer-test.yml", job="test (ubuntu-latest, 3.10, lowest-direct)")
    musl = real("packaging-test.yml", job="Alpine / musl")

    assert real("attrs-ci.yml", job="Tests & Mypy on 3.12").python == "3.12"
    [postgres] = toolbar.services
    assert (postgres.image, postgres.health) == ("postgis/postgis:17-3.5", "pg_isready")
    assert toolbar.main_step.env["DB_BACKEND"] == "psycopg3"
    assert (typer.python, typer.main_step.env["UV_RESOLUTION"]) == ("3.10", "lowest-direct")
    assert real("anyhow-ci.yml", job="Rust nightly").toolchains == {"Rust": "nightly"}
    assert musl.image.startswith("alpine:3.23.4@")


def test_a_projects_folder_gives_the_value_of_a_computed_matrix(tmp_path):
    workflow = """
on: push
jobs:
  test:
    strategy: {matrix: {package: "${{ fromJson(needs.list.outputs.all) }}"}}
    steps: [{run: pytest, working-directory: "./src/${{ matrix.package }}/"}]
"""
    write_files(tmp_path, {".github/workflows/ci.yml": workflow})
    read = {"src/git/pyproject.toml": "[project]", "src/web/package.json": "{}"}.get
    job, other = (
        find_test_job(tmp_path, Known(directory=folder, read=read), [])
        for folder in ("src/git", "src/web")
    )

    assert (job.name, job.folder, job.gaps) == ("test (git)", "src/git", ())
    assert other is None
    assert [job.skip for job in all_jobs(tmp_path, Known())] == [
        "its folder depends on matrix.package"
    ]


def test_a_computed_list_of_pythons_is_the_one_that_the_package_declares(tmp_path):
    workflows(
        tmp_path,
        ci="""
        on: push
        jobs:
          test:
            strategy: {matrix: {python: "${{ fromJson(needs.build.outputs.pythons) }}"}}
            steps: [run: "nox --python ${{ matrix.python }}"]
        """,
    )
    declared = [f"Programming Language :: Python :: {each}" for each in ("3", "3.9", "3.12")]
    known = Known(read=lambda _: f"classifiers = {declared}", has_python="3.12".__eq__)

    legs = [(leg.name, leg.python, *scripts(leg)) for leg in all_jobs(tmp_path, known)]

    assert legs == [(f"test ({v})", v, f"nox --python {v}") for v in ("3.12", "3.9")]


@pytest.mark.parametrize(
    ("versions", "chosen"),
    [("'1.9', '1.24', '1.21'", "1.24"), ("'1.12', oldstable, stable, nightly", "stable")],
)
def test_the_leg_with_the_newest_toolchain_stands_for_its_job(versions, chosen):
    job = steps("{run: go test ./...}", f"strategy: {{matrix: {{go: [{versions}]}}}}, ")

    assert job.name == f"a ({chosen})"


def test_a_step_that_is_gated_on_a_secret_is_skipped_as_in_a_fork():
    job = steps(
        "{run: pytest live, if: env.HAS == 'true'}, {run: pytest mocked, if: env.HAS != 'true'}",
        "env: {HAS: \"${{ secrets.KEY != '' }}\"}, ",
    )

    assert [step.skip for step in job.steps] == ["it needs secrets.KEY", ""]


@pytest.mark.parametrize(
    ("start", "waits"),
    [
        ("docker compose -f db.yml up -d", False),
        ("serve --key ${{ secrets.KEY }} &", False),
        ("serve &", True),
        ("true", True),
    ],
)
def test_nothing_waits_for_a_server_that_cannot_start(start, waits):
    wait = "until curl localhost:80; do sleep 2; done"

    job = steps(f"{{run: '{start}'}}, {{run: '{wait}'}}, {{run: pytest}}")

    assert [not step.skip for step in job.steps[1:]] == [waits, True]


def test_a_checkout_deep_in_a_gopath_is_the_repo():
    folder = "'${{ env.GOPATH }}/src/github.com/${{ github.repository }}'"

    job = steps(
        f"{{uses: actions/checkout@v4, with: {{path: {folder}}}}}, {{run: make test}}",
        "env: {GOPATH: '${{ github.workspace }}'}, "
        f"defaults: {{run: {{working-directory: {folder}}}}}, ",
    )

    assert [step.directory for step in job.steps] == ["", ""]
    assert job.steps[1].env["GOPATH"] == RUNNER_TEMP
