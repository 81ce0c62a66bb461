import os
import pwd
import signal
import stat
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pytest

import primlet as pl
from primlet.core.data_types import DataType
from primlet.core.plan import KernelSpec
from primlet.engines import disk_cache
from tests.support.processes import run_script

SPEC = KernelSpec(print, ("constants",), DataType.F32, ())
OLD, NEW = b"the first compile", b"a later compile"
MEGABYTE, NOBODY = 1 << 20, 65534


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("PRIMLET_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("PRIMLET_CACHE_LIMIT_MB", raising=False)
    return tmp_path / "cache"


def fetch(code, spec=SPEC, target="target", packages=("numpy",)):
    """`code` if it has to compile."""
    return disk_cache.fetch(spec, target, packages, lambda: code)


def entries(folder):
    return set(folder.glob("*.kernel"))


@contextmanager
def without_root(folder):
    """Root may write anywhere, so it hands the folder to another user and acts as that one."""
    user = os.geteuid()
    for path in (folder, *folder.iterdir()):
        os.chown(path, user or NOBODY, -1)
    os.seteuid(user or NOBODY)
    try:
        yield
    finally:
        os.seteuid(user)


def test_a_kernel_is_compiled_once_into_a_private_folder_whatever_the_umask(folder):
    umask = os.umask(0)
    try:
        assert (fetch(OLD), fetch(NEW)) == (OLD, OLD)
    finally:
        os.umask(umask)
    assert not any(path.stat().st_mode & 0o077 for path in (folder, *folder.iterdir()))


def test_an_entry_is_a_checksum_and_the_bare_code(folder):
    fetch(OLD)
    (entry,) = entries(folder)
    assert entry.read_bytes()[32:] == OLD


@pytest.mark.usefixtures("folder")
@pytest.mark.parametrize(
    "change",
    [
        {"spec": replace(SPEC, builder=len)},
        {"spec": replace(SPEC, constants=("others",))},
        {"spec": replace(SPEC, real=DataType.F64)},
        {"spec": replace(SPEC, group_size=2)},
        {"spec": replace(SPEC, sub_group_size=2)},
        {"target": "another"},
        {"packages": ("pytest",)},
    ],
    ids=str,
)
def test_anything_that_shapes_a_kernel_is_in_its_key(change):
    assert (fetch(OLD), fetch(NEW, **change), fetch(NEW)) == (OLD, NEW, OLD)


def test_another_version_of_primlet_has_its_own_entries(folder, tmp_path, monkeypatch):
    source = tmp_path / "primlet" / "kernels" / "softmax.py"
    source.parent.mkdir(parents=True)
    monkeypatch.setattr(disk_cache, "__file__", str(tmp_path / "primlet" / "engines" / "disk_cache.py"))
    monkeypatch.setattr(disk_cache, "_toolchain_digest", disk_cache._toolchain_digest.__wrapped__)
    for text, code, expected in ("one", OLD, OLD), ("two", NEW, NEW), ("one", NEW, OLD):
        source.write_text(text)
        assert fetch(code) == expected


def test_an_entry_cut_anywhere_or_with_any_bit_flipped_is_replaced(folder):
    fetch(OLD)
    (entry,) = entries(folder)
    whole = entry.read_bytes()
    cut = [whole[:length] for length in range(len(whole))]
    flipped = [(int.from_bytes(whole) ^ 1 << bit).to_bytes(len(whole)) for bit in range(8 * len(whole))]
    for damaged in (*cut, *flipped, whole + b"\0"):
        entry.write_bytes(damaged)
        assert (fetch(NEW), fetch(OLD)) == (NEW, NEW)


@pytest.mark.parametrize("kind", ["pipe", "link"])
def test_what_is_no_plain_file_is_neither_read_nor_written_through(folder, tmp_path, kind):
    fetch(OLD)
    (entry,) = entries(folder)
    elsewhere = entry.rename(tmp_path / "elsewhere")
    os.mkfifo(entry, 0o600) if kind == "pipe" else entry.symlink_to(elsewhere)
    assert (fetch(NEW), fetch(OLD)) == (NEW, NEW)
    assert elsewhere.read_bytes().endswith(OLD)


def test_an_entry_under_another_kernels_name_is_not_used(folder):
    fetch(OLD)
    (entry,) = entries(folder)
    fetch(OLD, target="another")
    (other,) = entries(folder) - {entry}
    other.replace(entry)
    assert fetch(NEW) == NEW


def test_a_folder_that_cannot_be_made_costs_only_compiles(folder):
    folder.write_text("a file is in the way")
    assert (fetch(OLD), fetch(NEW)) == (OLD, NEW)
    assert "is not a folder" in disk_cache.usage().problem
    assert disk_cache.clear() == 0


def test_a_user_without_a_home_gets_a_private_temporary_folder(tmp_path, monkeypatch):
    for variable in ("PRIMLET_CACHE_DIR", "XDG_CACHE_HOME", "HOME"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)
    assert (fetch(OLD), fetch(NEW), disk_cache.folder().parent) == (OLD, OLD, tmp_path)


def test_an_entry_that_cannot_be_written_leaves_nothing_behind(folder):
    fetch(OLD)
    (entry,) = entries(folder)
    entry.unlink()
    entry.mkdir()
    assert fetch(NEW) == NEW
    assert not list(folder.glob("*.partial"))


@pytest.mark.parametrize("permission", [stat.S_IWGRP, stat.S_IWOTH, stat.S_IWOTH | stat.S_ISVTX], ids=oct)
def test_a_folder_that_others_can_write_to_is_neither_read_nor_written(folder, permission, capsys):
    fetch(OLD)
    folder.chmod(0o700 | permission)
    with pl.tracing("warn"):
        assert (fetch(NEW), fetch(NEW, target="another")) == (NEW, NEW)
    assert len(entries(folder)) == 1
    assert f"others can write to {folder}" in disk_cache.usage().problem
    assert "chmod go-w" in capsys.readouterr().out


def test_an_entry_that_others_can_write_to_is_replaced(folder):
    fetch(OLD)
    (entry,) = entries(folder)
    entry.chmod(0o622)
    assert (fetch(NEW), fetch(OLD)) == (NEW, NEW)


def test_another_users_folder_is_neither_read_nor_written(folder, monkeypatch):
    fetch(OLD)
    monkeypatch.setattr(os, "geteuid", lambda: folder.stat().st_uid + 1)
    assert (fetch(NEW), fetch(NEW, target="another"), len(entries(folder))) == (NEW, NEW, 1)
    assert "belongs to another user" in disk_cache.usage().problem


def test_a_read_only_folder_serves_what_it_has(monkeypatch):
    with tempfile.TemporaryDirectory() as name:  # `tmp_path` is out of another user's reach
        monkeypatch.setenv("PRIMLET_CACHE_DIR", name)
        fetch(OLD)
        os.chmod(name, 0o500)
        with without_root(Path(name)):
            assert (fetch(NEW), fetch(OLD, target="another"), fetch(NEW, target="another")) == (OLD, OLD, NEW)
            assert "is read-only" in disk_cache.usage().problem
            with pytest.raises(pl.EngineError, match="cannot be cleared"):
                disk_cache.clear()


def test_a_full_disk_costs_only_compiles_and_keeps_no_half_entry(folder):
    script = """
        import resource, primlet
        from primlet.engines import disk_cache

        for room, length in (0, 2), (100, 4), (resource.RLIM_INFINITY, 8):
            resource.setrlimit(resource.RLIMIT_FSIZE, (room, resource.RLIM_INFINITY))
            print(set(primlet.softmax([0.0] * length).tolist()), disk_cache.usage().entries)
    """
    assert run_script(script, PYTHONDONTWRITEBYTECODE="1").splitlines() == ["{0.5} 0", "{0.25} 0", "{0.125} 1"]
    assert not list(folder.glob("*.partial"))


def test_the_least_recently_used_entries_go_and_the_limit_always_holds(folder, monkeypatch):
    monkeypatch.setenv("PRIMLET_CACHE_LIMIT_MB", "1")
    large, long_ago = bytes(50_000), time.time() - 1000
    for number in range(60):
        assert fetch(OLD if number == 0 else NEW) == OLD
        before = entries(folder)
        fetch(large, target=f"target {number}")
        (added,) = entries(folder) - before
        os.utime(added, (long_ago + number,) * 2)  # file times are too coarse to order these writes
        assert disk_cache.usage().bytes <= MEGABYTE
    assert disk_cache.usage().bytes > MEGABYTE // 2
    assert (fetch(NEW, target="target 50"), fetch(NEW, target="target 0")) == (large, NEW)


def test_few_writes_list_the_folder(folder, monkeypatch):
    monkeypatch.setenv("PRIMLET_CACHE_LIMIT_MB", "1")
    listings, listdir = [], os.listdir
    monkeypatch.setattr(os, "listdir", lambda path: listings.append(path) or listdir(path))
    for number in range(600):
        fetch(OLD, target=f"target {number}")
    assert 2 <= listings.count(folder) <= 8


@pytest.mark.parametrize("is_tally_lost", [False, True])
def test_a_lowered_limit_holds_from_the_next_write(folder, monkeypatch, is_tally_lost):
    for number in range(4):
        fetch(bytes(MEGABYTE // 2), target=f"target {number}")
    if is_tally_lost:
        (folder / "primlet-tally").unlink()
    monkeypatch.setenv("PRIMLET_CACHE_LIMIT_MB", "1")
    assert (fetch(OLD), fetch(bytes(MEGABYTE), target="too large"), fetch(NEW)) == (OLD, bytes(MEGABYTE), OLD)
    assert disk_cache.usage().entries == 2


def test_a_limit_of_0_switches_the_cache_off(folder, monkeypatch):
    fetch(OLD)
    monkeypatch.setenv("PRIMLET_CACHE_LIMIT_MB", "0")
    assert (fetch(NEW), fetch(NEW, target="another"), len(entries(folder))) == (NEW, NEW, 1)
    assert "switches the cache off" in disk_cache.usage().problem


@pytest.mark.parametrize("text", ["-1", "1.5", "1G"])
def test_a_limit_that_is_no_whole_number_is_ignored_with_a_warning(monkeypatch, text):
    monkeypatch.setenv("PRIMLET_CACHE_LIMIT_MB", text)
    with pytest.warns(UserWarning, match=f"PRIMLET_CACHE_LIMIT_MB: ignoring '{text}'"):
        assert disk_cache.limit() == 256 * MEGABYTE


def test_usage_counts_and_clearing_removes_only_our_own_files(folder):
    assert disk_cache.usage() == (folder, 0, 0, 256 * MEGABYTE, None)
    assert (disk_cache.clear(), folder.exists()) == (0, False)
    fetch(OLD), fetch(NEW, target="another")
    others = {folder / name for name in ("notes.txt", "0" * 64, "mine.kernel", "mine.partial", "primlet-0.1.whl")}
    for path in others:
        path.write_text("someone else's")
    assert disk_cache.usage() == (folder, 2, 64 + len(OLD + NEW), 256 * MEGABYTE, None)
    assert disk_cache.clear() == 2
    assert set(folder.iterdir()) == others
    assert (fetch(NEW), fetch(OLD)) == (NEW, NEW)


def test_a_writer_killed_halfway_harms_nobody_and_its_file_is_swept(folder):
    script = """if True:
        import resource, signal, primlet
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        primlet.softmax([1.0, 1.0])
    """
    assert subprocess.run([sys.executable, "-B", "-c", script], check=False).returncode == -signal.SIGXFSZ
    (partial,) = folder.glob("*.partial")
    assert (partial.stat().st_size, entries(folder)) == (100, set())
    assert run_script("import primlet; print(primlet.softmax([1.0, 1.0]))") == "[0.5 0.5]\n"
    for age, is_kept in (10, True), (1000, False):
        os.utime(partial, (time.time() - age,) * 2)
        (folder / "primlet-tally").unlink()  # so that the next write looks through the folder
        fetch(OLD, target=f"target {age}")
        assert partial.exists() == is_kept


def test_eight_processes_fill_evict_and_clear_it_at_once(folder):
    script = """
        import multiprocessing, numpy as np, primlet as pl
        from primlet.engines import disk_cache

        def work(number):
            together.wait()
            for length in (4, 8, 16):
                assert (pl.softmax(np.zeros((3, length), np.float32)) == 1 / length).all()
            for turn in range(200):
                code = bytes([turn % 40]) * 60_000
                assert disk_cache.fetch(None, str(turn % 40), (), lambda: code) == code
                if turn == 10 * number:
                    disk_cache.clear()

        forking = multiprocessing.get_context("fork")
        together = forking.Barrier(8, timeout=120)
        workers = [forking.Process(target=work, args=[number]) for number in range(8)]
        for step in (forking.Process.start, forking.Process.join):
            list(map(step, workers))
        print(*(worker.exitcode for worker in workers))
    """
    assert run_script(script, PRIMLET_CACHE_LIMIT_MB="1").split() == ["0"] * 8
    assert 0 < disk_cache.usage().bytes < 2 * MEGABYTE
    assert not list(folder.glob("*.partial"))


def test_with_a_warm_cache_a_new_process_imports_no_numba(engine):
    script = """
        import sys
        import numpy as np, primlet as pl

        result = pl.softmax(np.zeros((4, 1024), np.float32), engine=sys.argv[1])
        print((result == 1 / 1024).all(), "numba" in sys.modules)
    """
    assert run_script(script, engine.name, PYTHONHASHSEED="1").startswith("True")
    assert run_script(script, engine.name, PYTHONHASHSEED="2") == "True False\n"
