"""A sandbox that borrows the host's toolchain sees nothing else of the host."""

from pathlib import Path

import pytest

from selfdebug.sandbox.isolation import mounts as system
from selfdebug.sandbox.isolation.mounts import Masks
from selfdebug.sandbox.languages.python.interpreters import Interpreter
from tests.support.repos import write_files
from tests.support.sandboxes import BUBBLEWRAP, DOCKER, make_venv, prepared, says


@pytest.fixture
def visible(tmp_path):
    """Tells whether a path of the host can be read through the mounts for a Python in `prefix`."""

    def with_mounts(prefix, private=(), others=()):
        interpreter = Interpreter(
            executable=f"{prefix}/bin/python3.12",
            prefix=str(prefix),
            version="3.12.1",
            implementation="CPython",
            site_name="python3.12",
            sites=(),
        )
        mounts = system.host_mounts([interpreter], Masks(private, tmp_path / "masks"), others)

        def is_visible(path):
            above = [mount for mount in mounts if Path(path).is_relative_to(mount.inside)]
            top = max(above, key=lambda mount: len(mount.inside), default=None)
            return bool(top) and top.host == Path(top.inside).resolve()

        return is_visible

    return with_mounts


@pytest.mark.parametrize("prefix", ["/usr", "/usr/local"])
def test_only_toolchain_folders_of_the_system_are_mounted(visible, prefix):
    is_visible = visible(prefix)
    private = """
        /usr/src/app /usr/app /usr/local/src/app /usr/local/app /usr/home/ann /usr/etc/npmrc
        /usr/local/etc /usr/local/pip.conf /usr/local/var /usr/local/ssl/private /opt/app /srv/app
        /usr/share/nginx/html /usr/share/phpmyadmin /usr/local/share/app /etc/app /etc/ssl/private
    """
    assert list(filter(is_visible, private.split())) == []
    assert is_visible("/usr/bin/env") and is_visible("/bin/sh") and is_visible("/usr/lib/any.so")


def test_projects_among_a_toolchains_files_are_hidden(visible, tmp_path):
    private = [
        "app/settings.py",
        "lib/cloned/.git/config",
        "lib/vendor/deployed/.env",
        "lib/vendor/deployed/data.db",
        "lib/a/b/c/checkout/notes.txt",
        "lib/a/b/c/neighbour/.env",
        "bin/.env.production",
        "ssl/private/site.pem",
        "ssl/certs/site.key",
    ]
    public = ["bin/python3.12", "bin/ruff", "lib/python3.12/os.py", "lib/vendor/libz.so"]
    prefix = write_files(tmp_path / "prefix", dict.fromkeys(private + public, ""))
    is_visible = visible(prefix, [prefix / "lib/a/b/c/checkout"])
    assert [name for name in private + public if is_visible(prefix / name)] == public


@pytest.mark.parametrize("prefix", ["home", "home/.local", "checkout", "neighbour"])
def test_a_toolchain_among_personal_files_is_mounted_without_them(visible, tmp_path, prefix):
    private = ["bin/deploy.sh", "lib/passwords.txt", "lib/billing/keys.py", "include/key.h"]
    public = ["bin/python3.12", "bin/node", "lib/python3.12/os.py", "lib/libpython3.12.so.1.0"]
    write_files(tmp_path / prefix, dict.fromkeys(private + public, ""))
    write_files(tmp_path / "neighbour", {".git/config": ""})
    is_visible = visible(tmp_path / prefix, [tmp_path / "home", tmp_path / "checkout"])
    assert [name for name in private + public if is_visible(tmp_path / prefix / name)] == public


def test_a_checkout_that_is_itself_a_mounted_folder_is_hidden(visible, tmp_path):
    checkout = write_files(tmp_path / "mirror", {"notes.txt": ""})
    (tmp_path / "link").symlink_to(checkout)
    is_visible = visible("/usr", [tmp_path / "link"], others=[checkout, tmp_path / "link"])
    assert not is_visible(checkout / "notes.txt") and not is_visible(tmp_path / "link/notes.txt")


@pytest.mark.parametrize("kind", [BUBBLEWRAP, DOCKER])
def test_nothing_private_shows_through_in_a_real_sandbox(kind, tmp_path, monkeypatch):
    private = ["app/.env", "app/notes", "other/.git/config", "home/.netrc", "selfdebug/runs/1"]
    public = ["libz.so", "home/tools/bin/tool"]
    files = dict.fromkeys(private, "private") | dict.fromkeys(public, "public")
    lib = write_files(tmp_path / "lib", files)
    added = [str(path.relative_to("/")) for path in (lib, lib / "home/tools/bin")]
    monkeypatch.setattr(system, "ROOT_PARTS", system.ROOT_PARTS + added)
    setting = {"source": {"origin": lib / "app"}, "host_env": {"HOME": str(lib / "home")}}
    with prepared(kind, lib / "selfdebug", **setting) as environment, environment.open() as sandbox:
        assert says(sandbox, f"find {lib} -type f -exec cat {{}} +") == "public" * 2
        says(sandbox, "test ! -e /usr/src; test ! -e /usr/local/src")


@pytest.mark.bubblewrap
def test_a_checkout_inside_the_active_environment_is_hidden(tmp_path):
    venv = make_venv(tmp_path / "venv", {})
    write_files(venv, {"share/app/.env": "private", "share/data": "public", "bin/.env": "private"})
    setting = {"source": {"origin": venv / "share/app"}, "host_env": {"VIRTUAL_ENV": str(venv)}}
    with prepared("bubblewrap", tmp_path, **setting) as environment, environment.open() as sandbox:
        assert says(sandbox, 'cat "$VIRTUAL_ENV/share/data"') == "public"
        assert says(sandbox, "find /opt/sandbox -name .env") == ""
