"""The rules by which the real ais_bench refuses a path. Each check returns its argument, as argparse's types do."""

import argparse
import os
import re
import stat
from pathlib import Path

MOST_ACL_JSON_BYTES = 8 * 1024


def require(condition, path, reason):
    if not condition:
        raise argparse.ArgumentTypeError(f"path {path} is illegal: {reason}")


def check(text, forbidden_mode):
    """A relative path is judged with the working folder before it. Only its last part is asked whether it is a link."""
    path = Path(os.path.abspath(text))
    require(re.fullmatch(r"[-\w/.]+", str(path), re.ASCII), path, "it has a character that is not allowed")
    require(not path.is_symlink(), path, "it is a link")
    if path.exists():
        status = path.stat()
        require(status.st_uid == os.geteuid() or status.st_gid in os.getgroups(), path, "it is another user's")
        require(status.st_mode & forbidden_mode == 0, path, f"its mode is {stat.S_IMODE(status.st_mode):o}")
    return path


def readable(text, suffix=None):
    path = check(text, 0o022)
    require(path.is_file() and path.stat().st_mode & stat.S_IRUSR, path, "it cannot be read")
    require(suffix in (None, path.suffix), path, f"it does not end in {suffix}")
    return text


def writable(text):
    check(text, 0o027)
    return text


def model(text):
    return readable(text, ".om")


def inputs(text):
    return ",".join(map(readable, text.split(",")))


def acl_json(text):
    readable(text, ".json")
    require(os.path.getsize(text) <= MOST_ACL_JSON_BYTES, text, "it is too large")
    return text


def shapes(text):
    require(re.fullmatch(r"[-\w/.,;:]+", text, re.ASCII), text, "it is no legal string of shapes")
    return text
