"""The webhook app: a GitHub App that serves many repos."""
