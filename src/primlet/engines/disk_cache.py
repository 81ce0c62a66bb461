"""Compiled kernels on disk. A damaged, foreign or unwritable entry costs a compile, never a failure.

An entry is a file named by the hash of everything that shaped it. It holds a checksum of that name and the code,
then the code.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import tempfile
from collections.abc import Callable
from importlib import metadata
from pathlib import Path

import platformdirs

from primlet.core.plan import KernelSpec
from primlet.verbose import events

_SOURCE_FOLDERS = ("core", "kernels", "engines")
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def folder() -> Path:
    return Path(os.environ.get("PRIMLET_CACHE_DIR") or platformdirs.user_cache_dir("primlet"))


def fetch(spec: KernelSpec, target: str, packages: tuple[str, ...], compile_now: Callable[[], bytes]) -> bytes:
    """The code for `spec`, as the compiler in `packages` builds it for `target`."""
    key = hashlib.sha256(f"{_toolchain_digest(packages)} {target} {spec!r}".encode()).hexdigest()
    path = folder() / key
    with contextlib.suppress(OSError):
        entry = path.read_bytes()
        if entry[:_CHECKSUM_BYTES] == _checksum(key, entry[_CHECKSUM_BYTES:]):
            return entry[_CHECKSUM_BYTES:]
    code = compile_now()
    try:
        _write_whole(path, _checksum(key, code) + code)
    except OSError as error:
        events.warning("primitive", f"the kernel cache cannot be written: {error}")
    return code


def _checksum(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()


def _write_whole(path: Path, content: bytes) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor, partial = tempfile.mkstemp(dir=path.parent, suffix=".partial")
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
        os.replace(partial, path)
    finally:
        Path(partial).unlink(missing_ok=True)


@functools.cache
def _toolchain_digest(packages: tuple[str, ...]) -> str:
    digest = hashlib.sha256(repr([metadata.version(package) for package in packages]).encode())
    for name in _SOURCE_FOLDERS:
        for source in sorted((Path(__file__).parents[1] / name).rglob("*.py")):
            digest.update(source.read_bytes())
    return digest.hexdigest()
