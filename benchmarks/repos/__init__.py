"""Measures speed and localisation on real bugs. See docs/benchmarks.md."""
