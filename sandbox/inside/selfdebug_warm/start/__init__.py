"""This folder goes on PYTHONPATH, in front of the reporter, to start a resident runner."""
