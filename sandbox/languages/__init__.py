"""What differs from one language to the next: how to install, and how to run tests."""
