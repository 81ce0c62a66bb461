"""Show the disk cache of compiled kernels, or clear it.

PRIMLET_CACHE_DIR names its folder, and PRIMLET_CACHE_LIMIT_MB its size.
"""

import argparse

from primlet.bench.host_memory import format_bytes
from primlet.cli import terminal
from primlet.engines import disk_cache


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=("show", "clear"), default="show", help="show by default")


def run(arguments: argparse.Namespace) -> int:
    if arguments.action == "clear":
        terminal.say(f"removed {disk_cache.clear()} kernels")
    show_usage()
    return 0


def show_usage() -> None:
    usage = disk_cache.usage()
    terminal.say(f"kernel cache: {usage.folder}")
    terminal.say(f"{usage.entries} kernels, {format_bytes(usage.bytes)} of {format_bytes(usage.limit)}")
    if usage.problem:
        terminal.say(f"new kernels are not kept: {usage.problem}")
