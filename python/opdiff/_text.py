"""Texts cross to the core as bytes, since paths and names need not be UTF-8."""

from __future__ import annotations

import os
from typing import Union

PathLike = Union[str, bytes, "os.PathLike[str]", "os.PathLike[bytes]"]
PATH_TYPES = (str, bytes, os.PathLike)


def encode(text: str) -> bytes:
    try:
        return text.encode("utf-8", "surrogateescape")
    except UnicodeEncodeError:
        return text.encode("utf-8", "surrogatepass")


def decode(text: bytes) -> str:
    return text.decode("utf-8", "surrogateescape")


def wrong_type(argument: str, value: object, accepted: str) -> TypeError:
    found = "None" if value is None else f"of type {type(value).__name__}"
    return TypeError(f"{argument}: is {found}; give {accepted}")


def encode_path(argument: str, path: object) -> bytes:
    if not isinstance(path, PATH_TYPES):
        raise wrong_type(argument, path, "a path, as a str or an os.PathLike")
    encoded = os.fsencode(path)
    if not encoded or b"\0" in encoded:
        raise ValueError(f"{argument}: {'holds a null byte' if encoded else 'is empty'}; give a path")
    return encoded
