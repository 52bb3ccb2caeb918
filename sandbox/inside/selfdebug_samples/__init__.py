"""Stays in the sandbox, and tests each sample of code in a fork of its own."""
