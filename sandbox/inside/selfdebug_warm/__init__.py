"""Keeps a test runner resident and forks it for each candidate, on Python 3.9+ alone.

Imports are relative because the package has one name in the sandbox and another on the host.
"""
