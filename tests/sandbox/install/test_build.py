"""Building an environment, from an index that the test serves."""

import base64
import functools
import os
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from selfdebug.bot.snapshot import take_snapshot
from selfdebug.sandbox.contract import File, SandboxError
from tests.support.repos import git, make_repo, write_files
from tests.support.sandboxes import EVERY, make_wheel, prepared, python, says

PASSWORD = "index-password"
# A build backend with no dependencies. It writes a file into the tree, as real ones do.
BACKEND = """
import pathlib, zipfile

def build(folder, files):
    pathlib.Path("src/calc/_version.py").write_text("VERSION = 'built'")
    info = "calc-1.dist-info"
    files[f"{info}/METADATA"] = "Metadata-Version: 2.1\\nName: calc\\nVersion: 1\\n"
    files[f"{info}/WHEEL"] = "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n"
    files[f"{info}/entry_points.txt"] = "[console_scripts]\\ncalc = calc:main\\n"
    files[f"{info}/RECORD"] = "".join(f"{name},,\\n" for name in [*files, f"{info}/RECORD"])
    with zipfile.ZipFile(f"{folder}/calc-1-py3-none-any.whl", "w") as wheel:
        for name, text in files.items():
            wheel.writestr(name, text)
    return "calc-1-py3-none-any.whl"

def build_editable(folder, *_, **__):
    return build(folder, {"calc.pth": str(pathlib.Path("src").resolve())})

def build_wheel(folder, *_, **__):
    return build(folder, {"calc/__init__.py": pathlib.Path("src/calc/__init__.py").read_text()})
"""
PROJECT = {
    "pyproject.toml": """
        [build-system]
        requires = []
        build-backend = "backend"
        backend-path = ["."]
        [project]
        name = "calc"
        version = "1"
    """,
    "backend.py": BACKEND,
    "src/calc/__init__.py": "def main(): print('original')\n",
}


class GuardedIndex(SimpleHTTPRequestHandler):
    def do_GET(self):
        expected = base64.b64encode(f"user:{PASSWORD}".encode()).decode()
        if self.headers.get("Authorization") == f"Basic {expected}":
            super().do_GET()
        else:
            self.send_error(401)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    folder = tmp_path_factory.mktemp("index")
    for name in ("helper", "other"):
        make_wheel(folder / name, name, {f"{name}.py": ""})
    handler = functools.partial(GuardedIndex, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield f"http://user:{PASSWORD}@127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def offline(tmp_path):
    wheels = make_wheel(tmp_path / "my wheels", "helper", {"helper.py": ""})
    return {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": f"{wheels.as_uri()} {tmp_path}/missing"}


@pytest.mark.parametrize("kind", EVERY)
def test_an_install_follows_pips_config_and_tests_never_see_its_password(kind, tmp_path, index):
    write_files(tmp_path, {"pip.conf": f"[global]\nindex-url = {index}\n"})
    host_env = {"PIP_CONFIG_FILE": str(tmp_path / "pip.conf"), "GITHUB_TOKEN": "token-of-the-host"}
    host_env |= dict.fromkeys(name for name in os.environ if "INDEX" in name)
    setup = ("uv pip install -e . helper", 'echo "[$GITHUB_TOKEN]" > seen')
    with (
        prepared(kind, tmp_path, PROJECT, setup=setup, host_env=host_env) as environment,
        environment.open() as sandbox,
    ):
        sandbox.reset({"src/calc/__init__.py": File(b"def main(): print('patched')\n")})
        script = "calc; python -c 'import helper, calc._version'; cat seen"
        assert says(sandbox, script) == "patched\n[]"
        search = f'env | grep {PASSWORD}; grep -rl {PASSWORD} "$VIRTUAL_ENV" "$HOME" .'
        assert sandbox.run(["sh", "-c", search]).output == ""
        if kind != "none":
            change = "import helper; open(helper.__file__, 'w')"
            assert "Error" in python(sandbox, change).output
    kept = [path for path in (tmp_path / "cache").rglob("*") if not path.is_symlink()]
    assert {path.stat().st_uid for path in kept} == {os.getuid()}
    assert not any(PASSWORD.encode() in path.read_bytes() for path in kept if path.is_file())


def test_a_failed_step_is_named_without_the_index_password(isolation, tmp_path, index):
    setup = ("true", f'echo "$PIP_INDEX_URL" {PASSWORD}\nexit 4')
    with (
        pytest.raises(SandboxError, match=r"`echo .* exit 4` exited 4; .*`setup`") as caught,
        prepared(isolation, tmp_path, setup=setup, host_env={"PIP_INDEX_URL": index}),
    ):
        pass
    assert f"http://{index.partition('@')[2]} ****" in caught.value.output
    assert PASSWORD not in f"{caught.value} {caught.value.output}"
    assert list(tmp_path.glob("cache/*/*")) == []


@pytest.mark.slow
def test_a_cached_plain_install_shows_the_current_source(isolation, tmp_path, offline):
    said = []
    same = {"setup": ("python -m pip install . helper",), "host_env": offline}
    with prepared(isolation, tmp_path, PROJECT, **same):
        pass
    newer = {"src/calc/__init__.py": "def main(): print('newer')\n"}
    with (
        prepared(isolation, tmp_path, newer, options={"say": said.append}, **same) as environment,
        environment.open() as sandbox,
    ):
        assert says(sandbox, "calc; cat src/calc/_version.py") == "newer\nVERSION = 'built'"
    own = {"src/calc/_version.py": "VERSION = 'own'"}
    with (
        prepared(isolation, tmp_path, own, options={"say": said.append}, **same) as environment,
        environment.open() as sandbox,
    ):
        assert says(sandbox, "cat src/calc/_version.py") == "VERSION = 'own'"
    assert not any(line.startswith("Installing") for line in said)


@pytest.mark.slow
def test_whatever_decides_an_install_builds_a_new_one(isolation, tmp_path, offline):
    def is_built(files=None, scope="", env=None):
        said = []
        source, options = {"cache_scope": scope}, {"say": said.append}
        more = {"setup": ("sh ./prepare.sh",), "env": env or {}, "host_env": offline}
        with prepared(isolation, tmp_path, files, source=source, options=options, **more):
            return any(line.startswith("Installing") for line in said)

    assert is_built(PROJECT | {"prepare.sh": ":"})
    assert not is_built({"src/calc/more.py": ""})
    assert is_built({"prepare.sh": ": again"})
    assert is_built({"pyproject.toml": "[project]\nname = 'calc'\ndependencies = ['helper']"})
    assert is_built({"src/calc/fast.c": ""})
    assert is_built(scope="another repo")
    assert is_built(env={"FLAVOUR": "other"})


def test_the_install_and_the_tests_see_a_checkout(isolation, tmp_path, offline):
    repo = make_repo(tmp_path / "repo", {"a.py": ""})
    git(repo, "tag", "v2.5.1")
    setup = ("git describe --tags --dirty > built; mkdir data",)
    with take_snapshot(repo) as snapshot:
        more = {"source": {"history": snapshot.history}, "host_env": offline | {"TZ": "Asia/Tokyo"}}
        with (
            prepared(isolation, tmp_path, {"a.py": ""}, setup=setup, **more) as environment,
            environment.open() as sandbox,
        ):
            script = "cat built; test -d data; git ls-files; echo $TZ; git tag mine"
            assert says(sandbox, script).split() == ["v2.5.1", "a.py", "Asia/Tokyo"]
            sandbox.reset({})
            assert says(sandbox, "git tag") == "v2.5.1"


def test_links_and_modes_that_an_install_leaves_are_harmless(isolation, tmp_path, offline):
    private = write_files(tmp_path / "private", {"secret": "secret"})
    private.chmod(0o700)
    setup = (f"ln -s '{private}' link; mkdir -p shut/in; echo x > shut/in/x; chmod 0 shut/in shut",)
    with (
        prepared(isolation, tmp_path, setup=setup, host_env=offline) as environment,
        environment.open() as sandbox,
    ):
        assert says(sandbox, "readlink link; cat shut/in/x") == f"{private}\nx"
    assert private.stat().st_mode & 0o777 == 0o700
    assert (private / "secret").exists()
