"""Where repo code runs: environments, isolation and the test runner inside."""
