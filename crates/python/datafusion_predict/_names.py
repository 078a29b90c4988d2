"""How models and columns are written in SQL."""

import os

Model = str | os.PathLike[str]
"""A string is written as in SQL, with any options after `#`. A path object is only a path."""


def location(model: Model) -> str:
    return model if isinstance(model, str) else os.fspath(model).replace("#", "%23")


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def file_content(content: bytes | bytearray | memoryview) -> bytes:
    if not isinstance(content, bytes | bytearray | memoryview):
        raise TypeError(f"expected the bytes of a model file, not {type(content).__name__}")
    return bytes(content)
