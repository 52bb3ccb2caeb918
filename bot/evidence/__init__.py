"""From logs and test runs to what a programmer is shown."""
