"""Reports each test from inside the repo's own runner, on Python 3.9+ with nothing installed.

Imports are relative because the package has one name in the sandbox and another on the host.
"""
