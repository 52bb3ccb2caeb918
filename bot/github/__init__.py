"""From events to tasks, and from run records to pull requests and comments."""
