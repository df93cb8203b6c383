"""Runs the program with little memory, time and disk, so that an input which would eat them fails its test."""

import functools
import os
import resource
import subprocess

from conftest import Outcome

MEMORY_MB, CPU_SECONDS, FILE_MB = 768, 40, 400


@functools.cache
def is_sanitized(program):
    environment = os.environ | {"ASAN_OPTIONS": "help=1"}
    done = subprocess.run([program, "--version"], env=environment, capture_output=True, check=True)
    return b"AddressSanitizer" in done.stderr


def capped(opdiff, *words, folder=None):
    limits = {resource.RLIMIT_CPU: CPU_SECONDS, resource.RLIMIT_FSIZE: FILE_MB << 20}
    # ASan maps terabytes that it never touches, so the kernel cannot cap it. It has caps of its own.
    if not is_sanitized(opdiff.path):
        limits[resource.RLIMIT_DATA] = MEMORY_MB << 20
    options = (
        f":hard_rss_limit_mb={MEMORY_MB}:max_allocation_size_mb={MEMORY_MB}:quarantine_size_mb=16:abort_on_error=1"
    )

    def limit():
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])  # Each thread's stack counts.
        for kind, most in limits.items():
            resource.setrlimit(kind, (most, most))

    done = subprocess.run(
        [opdiff.path, *map(str, words), *(["-o", folder] if folder else [])],
        env=os.environ | {"ASAN_OPTIONS": os.environ.get("ASAN_OPTIONS", "") + options},
        preexec_fn=limit,
        capture_output=True,
        encoding="utf-8",
        timeout=300,
        check=False,
    )
    assert done.returncode in (0, 1, 2) and "internal error" not in done.stderr, done
    return Outcome(done.returncode, done.stdout, done.stderr, folder)
