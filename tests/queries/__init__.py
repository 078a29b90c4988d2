"""Runs the same SQL through the shell, Python and a cluster. See ../conftest.py for the options."""
