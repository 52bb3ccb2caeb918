"""Common knowledge of the Python packages that test suites use."""

import re
from collections.abc import Iterable

from packaging.utils import canonicalize_name

_DISTRIBUTIONS = {
    "attr": "attrs",
    "bs4": "beautifulsoup4",
    "Crypto": "pycryptodome",
    "cv2": "opencv-python-headless",
    "dateutil": "python-dateutil",
    "docx": "python-docx",
    "dotenv": "python-dotenv",
    "factory": "factory-boy",
    "git": "gitpython",
    "github": "pygithub",
    "jose": "python-jose",
    "jwt": "pyjwt",
    "OpenSSL": "pyopenssl",
    "PIL": "pillow",
    "pkg_resources": "setuptools",
    "psycopg2": "psycopg2-binary",
    "rest_framework": "djangorestframework",
    "serial": "pyserial",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
    "vcr": "vcrpy",
    "yaml": "pyyaml",
    "zmq": "pyzmq",
}

# By the start of an option, the name of a setting, or a mark or fixture.
_PLUGIN_OPTIONS = {
    "pytest-asyncio": ("--asyncio-mode", "asyncio_mode", "asyncio"),
    "pytest-benchmark": ("--benchmark", "benchmark"),
    "pytest-black": ("--black",),
    "pytest-cov": ("--cov", "--no-cov"),
    "pytest-django": (
        "--ds=",
        "--reuse-db",
        "--nomigrations",
        "django_settings_module",
        "django_db",
    ),
    "pytest-doctestplus": ("--doctest-plus", "--doctest-rst", "doctest_plus"),
    "pytest-env": ("env",),
    "pytest-flake8": ("--flake8",),
    "pytest-forked": ("--forked",),
    "pytest-html": ("--html",),
    "pytest-httpx": ("httpx_mock",),
    "pytest-instafail": ("--instafail",),
    "pytest-mock": ("mocker", "mock_use_standalone_module"),
    "pytest-mypy": ("--mypy",),
    "pytest-random-order": ("--random-order",),
    "pytest-randomly": ("--randomly",),
    "pytest-rerunfailures": ("--reruns",),
    "pytest-ruff": ("--ruff",),
    "pytest-socket": ("--disable-socket", "--allow-hosts"),
    "pytest-timeout": ("--timeout", "timeout"),
    "pytest-xdist": ("-n", "--numprocesses", "--dist"),
}

_NOT_FOR_TESTS = re.compile(
    r"(?:flake8|sphinx|mkdocs|types|tox|pre-commit|jaraco-(?:packaging|tidelift)).*"
    r"|black|build|codecov|coveralls|furo|hatch|isort|mypy|nox|pylint|pyright|ruff|twine"
    r"|pytest-(?:black|checkdocs|cov|enabler|flake8|flakes|isort|mypy|pep8|pycodestyle|pylint"
    r"|ruff|runner|sugar|watch|watcher)"
)
# pytest brings these itself, and an old pin of `py` keeps it from starting on a newer Python.
PYTEST_PARTS = frozenset({"iniconfig", "py"})
_HELPS_TESTS = re.compile(r"pytest.*|anyio|httpx|hypothesis|mock|syrupy|trio|tzdata")


def distribution_for(module: str) -> str:
    return _DISTRIBUTIONS.get(module) or canonicalize_name(module)


def names_for(modules: Iterable[str]) -> frozenset[str]:
    """Every name under which a repo may declare the packages that hold these modules."""
    return frozenset(
        form.format(name)
        for module in modules
        for name in (distribution_for(module), canonicalize_name(module))
        for form in ("{}", "py{}", "python-{}", "{}-python")
    )


def plugins_for(options: Iterable[str], words: Iterable[str]) -> list[str]:
    options, words = list(options), {word.lower() for word in words}
    return [
        plugin
        for plugin, signs in _PLUGIN_OPTIONS.items()
        if words.intersection(signs)
        or any(o[0] == "-" and o.startswith(signs) for o in options if o)
    ]


def is_tooling(name: str) -> bool:
    """Linters, doc builders and reporters: slow to install, and some add tests of their own."""
    return name in PYTEST_PARTS or bool(_NOT_FOR_TESTS.fullmatch(name))


def helps_tests(name: str) -> bool:
    """Packages that tests often need without importing them."""
    return bool(_HELPS_TESTS.fullmatch(name)) and not is_tooling(name)
