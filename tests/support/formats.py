"""Each folder holds one frozen format: never edit or regenerate it, but fix the reader."""

from pathlib import Path

V1 = Path(__file__).parents[1] / "formats/v1"
V2 = V1.with_name("v2")


def assert_kept(stored, now, place="the sample"):
    """Every stored key and value is still there. A later release may add keys."""
    if isinstance(stored, dict):
        for key in stored.keys() - {"format_version"}:
            assert key in now, f"{place} has lost `{key}`"
            assert_kept(stored[key], now[key], f"{place}.{key}")
    elif isinstance(stored, list):
        assert len(now) == len(stored), place
        for at, pair in enumerate(zip(stored, now, strict=True)):
            assert_kept(*pair, f"{place}[{at}]")
    else:
        assert now == stored, place
