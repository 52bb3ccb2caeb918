"""What GitHub remembers of a failure, read in one way by red CI, commands and sweeps."""
