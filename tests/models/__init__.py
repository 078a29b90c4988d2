"""Each model format beside its training library, in the shell and in Python."""
