"""The checks that need Python's libraries."""
