"""Compiled kernels on disk. A damaged, foreign or unwritable entry costs a compile, never a failure.

An entry is a file named by the hash of everything that shaped it. It holds a checksum of that name and the code,
then the code. That code will be run, so a folder or an entry that someone else can write to is never read.
The folder may hold other files too, which are left alone.
"""

import contextlib
import functools
import hashlib
import os
import re
import stat
import tempfile
import time
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

import platformdirs

from primlet.core.arguments import size_from_environment
from primlet.core.errors import EngineError
from primlet.core.plan import KernelSpec
from primlet.verbose import events

DEFAULT_LIMIT_MB = 256

_SOURCE_FOLDERS = ("core", "kernels", "engines")
_CHECKSUM_BYTES = hashlib.sha256().digest_size

_ENTRY, _PARTIAL = ".kernel", ".partial"
_OUR_NAME = re.compile(r"primlet-[0-9a-f]{64}(\.kernel|\.\w+\.partial)")
_STALE_SECONDS = 600
"""A partial file as old as this has lost its writer."""

_TALLY, _BLOCK_BYTES = "primlet-tally", 4096
"""The tally is a file with a byte for each block in use. Processes add to it without a lock, by appending."""


class Usage(NamedTuple):
    folder: Path
    entries: int
    bytes: int
    limit: int
    """In bytes."""
    problem: str | None
    """Why new kernels cannot be kept there, if so."""


def folder() -> Path:
    if chosen := os.environ.get("PRIMLET_CACHE_DIR"):
        return Path(os.path.expanduser(chosen))
    with contextlib.suppress(RuntimeError):  # a user without a home, as in many containers
        if (usual := platformdirs.user_cache_path("primlet")).is_absolute():
            return usual
    return Path(os.environ.get("TMPDIR") or "/tmp", f"primlet-{os.geteuid()}")


def limit() -> int:
    """In bytes. At 0 the cache is neither read nor written."""
    return size_from_environment("PRIMLET_CACHE_LIMIT_MB", DEFAULT_LIMIT_MB << 20)


def usage() -> Usage:
    """What the cache holds now. Asking changes nothing on disk."""
    place, most = folder(), limit()
    sizes = [status.st_size for path, status in _our_files(place) if path.suffix == _ENTRY]
    problem = None if most else "PRIMLET_CACHE_LIMIT_MB is 0, which switches the cache off"
    return Usage(place, len(sizes), sum(sizes), most, problem or _why_unwritable(place))


def clear() -> int:
    """Remove our files and no others, and return how many entries there were. Running processes are unharmed."""
    place = folder()
    files = [path for path, _ in _our_files(place)]
    try:
        for path in [*files, place / _TALLY]:
            if os.path.lexists(path):
                path.unlink(missing_ok=True)
    except OSError as error:
        raise EngineError(f"the kernel cache cannot be cleared: {error}") from error
    return sum(path.suffix == _ENTRY for path in files)


def fetch(spec: KernelSpec, target: str, packages: tuple[str, ...], compile_now: Callable[[], bytes]) -> bytes:
    """The code for `spec`, as the compiler in `packages` builds it for `target`."""
    most = limit()
    if not most:
        return compile_now()
    key = hashlib.sha256(f"{_toolchain_digest(packages)} {target} {spec!r}".encode()).hexdigest()
    path = folder() / f"primlet-{key}{_ENTRY}"
    with contextlib.suppress(OSError):
        entry = _read(path)
        if entry[:_CHECKSUM_BYTES] == _checksum(key, entry[_CHECKSUM_BYTES:]):
            return entry[_CHECKSUM_BYTES:]
    code = compile_now()
    try:
        _store(path, _checksum(key, code) + code, most)
    except OSError as error:
        events.warning("primitive", f"the kernel cache cannot be written: {error}")
    return code


def _checksum(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()


def _require_private(path: Path, status: os.stat_result) -> None:
    if status.st_uid != os.geteuid():
        raise PermissionError(f"{path} belongs to another user; set PRIMLET_CACHE_DIR to a folder of your own")
    if status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        raise PermissionError(f"others can write to {path}; use chmod go-w on it, or set PRIMLET_CACHE_DIR")


def _why_unwritable(place: Path) -> str | None:
    nearest = next(each for each in (place, *place.parents) if os.path.lexists(each))
    if not os.path.isdir(nearest):
        return f"{nearest} is not a folder; set PRIMLET_CACHE_DIR to one"
    if nearest == place:
        try:
            _require_private(place, place.stat())
        except OSError as error:
            return str(error)
    if not os.access(nearest, os.W_OK | os.X_OK, effective_ids=True):
        return f"{nearest} is read-only; set PRIMLET_CACHE_DIR to a folder that you can write to"
    return None


def _read(path: Path) -> bytes:
    _require_private(path.parent, path.parent.stat())
    with open(path, "rb", opener=_open_plainly) as file:
        _require_private(path, os.fstat(file.fileno()))  # the open file, since the folder could have been swapped
        with contextlib.suppress(OSError):  # a read-only cache still serves
            os.utime(file.fileno())
        return file.read() or b""


def _open_plainly(path: str, flags: int) -> int:
    """Follow no link, and wait for no pipe."""
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600)


def _store(path: Path, entry: bytes, most: int) -> None:
    if len(entry) > most:
        raise OSError(f"a kernel of {len(entry)} bytes is larger than PRIMLET_CACHE_LIMIT_MB allows")
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    _require_private(path.parent, path.parent.stat())
    _reserve(path.parent, _blocks(len(entry)), _blocks(most))
    descriptor, partial = tempfile.mkstemp(_PARTIAL, f"{path.stem}.", path.parent)
    try:
        with open(descriptor, "wb") as file:
            file.write(entry)
        os.replace(partial, path)
    finally:
        Path(partial).unlink(missing_ok=True)


def _reserve(place: Path, blocks: int, most_blocks: int) -> None:
    """Evicting frees a quarter of the limit, so only one write in thousands has to list the folder."""
    with open(place / _TALLY, "ab", opener=_open_plainly) as tally:
        if not 0 < tally.tell() <= most_blocks - blocks:
            tally.truncate(_evict(place, most_blocks * 3 // 4 - blocks))
        tally.write(b"." * blocks)


def _evict(place: Path, most_blocks: int) -> int:
    """Remove stale partial files, and the least recently used entries beyond `most_blocks`. Returns the blocks left."""
    seen = kept = 0
    for path, status in sorted(_our_files(place), key=lambda file: -file[1].st_mtime_ns):
        seen += _blocks(status.st_size)
        is_stale = path.suffix == _PARTIAL and time.time() - status.st_mtime > _STALE_SECONDS
        if is_stale or (path.suffix == _ENTRY and seen > most_blocks):
            path.unlink(missing_ok=True)
        else:
            kept += _blocks(status.st_size)
    return kept


def _our_files(place: Path) -> list[tuple[Path, os.stat_result]]:
    files = []
    with contextlib.suppress(OSError):
        for name in filter(_OUR_NAME.fullmatch, os.listdir(place)):
            with contextlib.suppress(FileNotFoundError):  # another process has just removed it
                files.append((place / name, (place / name).lstat()))
    return [(path, status) for path, status in files if stat.S_ISREG(status.st_mode)]


def _blocks(byte_count: int) -> int:
    return -(-byte_count // _BLOCK_BYTES)


@functools.cache
def _toolchain_digest(packages: tuple[str, ...]) -> str:
    digest = hashlib.sha256(repr([metadata.version(package) for package in packages]).encode())
    for name in _SOURCE_FOLDERS:
        for source in sorted((Path(__file__).parents[1] / name).rglob("*.py")):
            digest.update(source.read_bytes())
    return digest.hexdigest()
