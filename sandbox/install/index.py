"""The user's package index, proxy and CA settings, in a form that pip and uv both follow."""

import configparser
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from selfdebug.sandbox.files import make_folder, read_small, write_file

NETWORK = re.compile(r"(?i)(https?|all|no)_proxy")
PIP_SETTINGS = re.compile(
    r"PIP_((EXTRA_)?INDEX_URL|NO_INDEX|FIND_LINKS|TRUSTED_HOST|PROXY|RETRIES|(DEFAULT_)?TIMEOUT|PRE"
    r"|(ONLY|NO|PREFER)_BINARY|UPLOADED_PRIOR_TO|(CLIENT_)?CERT|CONSTRAINT)"
)
UV_SETTINGS = re.compile(
    r"UV_((EXTRA_)?INDEX_URL|(DEFAULT_)?INDEX|INDEX_STRATEGY|INDEX_\w+_(USERNAME|PASSWORD)"
    r"|FIND_LINKS|INSECURE_HOST|HTTP_(TIMEOUT|RETRIES)|NATIVE_TLS|SYSTEM_CERTS|OFFLINE"
    r"|EXCLUDE_NEWER|PRERELEASE|CONSTRAINT)"
)
CA_BUNDLES = ("SSL_CERT_FILE", "PIP_CERT", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO")
FILES = (*CA_BUNDLES, "SSL_CLIENT_CERT", "PIP_CLIENT_CERT", "PIP_CONSTRAINT", "UV_CONSTRAINT")
PLACES = ("PIP_FIND_LINKS", "PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "UV_FIND_LINKS")
PIP_TO_UV = {
    "PIP_INDEX_URL": "UV_INDEX_URL",
    "PIP_EXTRA_INDEX_URL": "UV_EXTRA_INDEX_URL",
    "PIP_FIND_LINKS": "UV_FIND_LINKS",
    "PIP_TRUSTED_HOST": "UV_INSECURE_HOST",
    "PIP_CONSTRAINT": "UV_CONSTRAINT",
    "PIP_CLIENT_CERT": "SSL_CLIENT_CERT",
    "PIP_CERT": "SSL_CERT_FILE",
    "PIP_PROXY": "ALL_PROXY",
}
URL_CREDENTIALS = re.compile(r"(?<=://)[^\s/]{1,4096}(?=@)")
URL_LOGIN = re.compile(r"(?<=://)[^\s/]{1,4096}@")
SHORTEST_SECRET = 4


@dataclass(frozen=True)
class Index:
    settings: Mapping[str, str]
    netrc: bytes = b""
    """Only the entries for the hosts that the settings name."""
    uv_config: bytes = b""
    passwords: tuple[str, ...] = ()

    @property
    def is_local_only(self) -> bool:
        return self.settings.get("PIP_NO_INDEX", "").lower() in ("1", "true", "yes", "on")

    def anonymous(self) -> "Index":
        """The same index and proxy, with no way to log in to them."""
        settings = {
            name: URL_LOGIN.sub("", value)
            for name, value in self.settings.items()
            if not name.endswith(("_USERNAME", "_PASSWORD", "CLIENT_CERT"))
        }
        uv_config = URL_LOGIN.sub("", self.uv_config.decode(errors="replace")).encode()
        return Index(settings, uv_config=uv_config)

    def variables(
        self, home: Path, home_inside: str, show: Callable[[Path], str]
    ) -> dict[str, str]:
        """Variables for an install. Files are copied to `home`, and folders given to `show`."""
        env = dict(self.settings)
        for name in env.keys() & FILES:
            content = b"\n".join(read_small(path.resolve()) for path in _paths(env.pop(name)))
            if content:
                write_file(home / f".{name.lower()}", content)
                env[name] = f"{home_inside}/.{name.lower()}"
        for name in env.keys() & PLACES:
            shown = [_shown(place, show) for place in _places(name, env.pop(name))]
            if any(shown):
                env[name] = ("," if name.startswith("UV_") else " ").join(filter(None, shown))
        for folder in _paths(env.pop("SSL_CERT_DIR", "")):
            if folder.is_dir() and not folder.is_relative_to("/etc"):
                env["SSL_CERT_DIR"] = show(folder)
        if self.netrc:
            write_file(home / ".netrc", self.netrc)
        if uv_config := b"no-index = true\n" if self.is_local_only else self.uv_config:
            write_file(make_folder(home / ".config/uv") / "uv.toml", uv_config)
        return _for_both_tools(env)

    def redact(self, text: str) -> str:
        text = URL_CREDENTIALS.sub("****", text)
        for password in sorted(self.passwords, key=len, reverse=True):
            text = text.replace(password, "****")
        return text


def read_index(host_env: Mapping[str, str], home: Path) -> Index:
    config_home = Path(host_env.get("XDG_CONFIG_HOME") or home / ".config")
    settings = {
        name: value
        for name, value in (_pip_config(host_env, home, config_home) | dict(host_env)).items()
        if value and _is_index_setting(name)
    }
    uv_files = [host_env.get("UV_CONFIG_FILE"), config_home / "uv/uv.toml", "/etc/uv/uv.toml"]
    uv_config = next(filter(None, (read_small(Path(f).resolve()) for f in uv_files if f)), b"")
    text = " ".join([*settings.values(), uv_config.decode(errors="replace")])
    logins = _logins(Path(host_env.get("NETRC") or home / ".netrc"), text)
    secrets = [value for name, value in settings.items() if name.endswith("_PASSWORD")]
    secrets += [found.split(":", 1)[-1] for found in URL_CREDENTIALS.findall(text)]
    secrets += [password for _, _, password in logins]
    spellings = {spelling for secret in secrets for spelling in (secret, unquote(secret))}
    return Index(
        settings,
        "".join("machine {} login {} password {}\n".format(*login) for login in logins).encode(),
        uv_config,
        tuple(spelling for spelling in spellings if len(spelling) >= SHORTEST_SECRET),
    )


def _is_index_setting(name: str) -> bool:
    patterns = (NETWORK, PIP_SETTINGS, UV_SETTINGS)
    return name in (*FILES, "SSL_CERT_DIR") or any(p.fullmatch(name) for p in patterns)


def _pip_config(host_env: Mapping[str, str], home: Path, config_home: Path) -> dict[str, str]:
    """pip.conf as the variables that mean the same; a later file wins, as in pip."""
    named = host_env.get("PIP_CONFIG_FILE", "")
    if named == os.devnull:
        return {}
    files = [Path("/etc/xdg/pip/pip.conf"), Path("/etc/pip.conf")]
    if not os.path.isfile(named):  # noqa: PTH113
        files += [home / ".pip/pip.conf", home / "Library/Application Support/pip/pip.conf"]
        files += [config_home / "pip/pip.conf"]
    settings = {}
    for file in [*files, *map(Path, filter(None, [named]))]:
        parser = configparser.RawConfigParser(strict=False)
        try:
            parser.read_string(read_small(file.resolve()).decode("utf-8-sig", "replace"))
        except configparser.Error:
            continue
        for section in filter(parser.has_section, ("global", "install")):
            for key, value in parser.items(section):
                settings["PIP_" + key.upper().replace("-", "_")] = " ".join(value.split())
    return settings


def _logins(file: Path, settings_text: str) -> list[tuple[str, str, str]]:
    import netrc

    hosts = set(re.findall(r"://(?:[^\s/@]{1,4096}@)?([\w.-]+)", settings_text))
    try:
        entries = netrc.netrc(file).hosts
    except (OSError, UnicodeError, netrc.NetrcParseError):
        return []
    return [(host, entry[0], entry[2] or "") for host, entry in entries.items() if host in hosts]


def _paths(value: str) -> list[Path]:
    return [Path(value)] if os.path.exists(value) else [*map(Path, value.split())]  # noqa: PTH110


def _places(name: str, value: str) -> list[str]:
    if os.path.isdir(value):  # noqa: PTH112
        return [value]
    return value.split(",") if name.startswith("UV_") else value.split()


def _shown(place: str, show: Callable[[Path], str]) -> str:
    """A URL as it is, a local folder as commands see it, and nothing for a missing one."""
    if "://" in place and not place.startswith("file:"):
        return place
    path = Path(unquote(urlsplit(place).path) if place.startswith("file:") else place)
    return Path(show(path.resolve())).as_uri() if os.path.exists(path) else ""  # noqa: PTH110


def _for_both_tools(env: dict[str, str]) -> dict[str, str]:
    if index := env.get("UV_DEFAULT_INDEX") or env.get("UV_INDEX_URL"):
        env.setdefault("UV_INDEX_URL", index)
        env.setdefault("PIP_INDEX_URL", index)
    if "PIP_EXTRA_INDEX_URL" in env and "UV_EXTRA_INDEX_URL" not in env:
        # pip takes the best version from any index; uv would stop at the first that has the name.
        env.setdefault("UV_INDEX_STRATEGY", "unsafe-best-match")
    for pip_name, uv_name in PIP_TO_UV.items():
        if value := env.get(pip_name):
            env.setdefault(uv_name, value.replace(" ", ",") if "LINKS" in uv_name else value)
    timeout = (env.get("PIP_TIMEOUT") or env.get("PIP_DEFAULT_TIMEOUT", "")).partition(".")[0]
    if timeout.isdigit():
        env.setdefault("UV_HTTP_TIMEOUT", timeout)
    if bundle := next(filter(None, map(env.get, CA_BUNDLES)), None):
        env = dict.fromkeys(CA_BUNDLES, bundle) | env
    return env
