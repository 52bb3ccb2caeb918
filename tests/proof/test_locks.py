"""Which package a failed install blames."""

import pytest

from selfdebug.bot.proof.locks import broken_packages


@pytest.mark.parametrize(
    "output",
    [
        "error: could not compile `old_sums` (lib) due to 1 previous error",
        "  Failed to build `old-sums==6.0`",
        "  Failed to download and build `old-sums==6.0`",
        "error: Distribution `old-sums==6.0 @ registry+https://pypi.org/simple` can't be installed",
        "is likely not a problem with poetry but with Old.Sums (6.0) not supporting PEP 517 builds",
        "not a problem with poetry but one of the following issues with old-sums (6.0)",
        "Cannot install old-sums.",
        "Unable to find installation candidates for old-sums (6.0)",
    ],
)
def test_the_package_that_does_not_install_is_named(output):
    assert broken_packages(f"Installing six (1.16.0)\n{output}") == {"old-sums"}
