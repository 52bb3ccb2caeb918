"""The files in which a repo says what to install, read as data."""
