"""oneDNN-style primitives for Python: test them, time them, and ask what runs where."""

import argparse
import inspect
import io
import os
import sys
from collections.abc import Sequence
from importlib import metadata

import primlet as pl
from primlet.cli import terminal
from primlet.cli.commands import bench, benchdnn, cache, explain, info, replay

COMMANDS = (bench, benchdnn, replay, explain, info, cache)
"""Each module has `configure(parser)` and `run(arguments) -> status`. Its name and docstring serve as the command's.

One that sets the default `words` gets the arguments that its parser does not know there, in order.
"""

_BAD_INPUT, _INTERRUPTED, _PIPE_CLOSED = 2, 130, 141


def main(argv: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # a case's name need not fit the terminal's encoding
    parser = _parser()
    arguments, words = parser.parse_known_args(argv)
    if "words" in arguments:
        arguments.words = words
    elif words:
        parser.error(terminal.printable(f"unrecognized arguments: {' '.join(words)}"))
    try:
        status: int = arguments.run(arguments)
        sys.stdout.flush()
    except pl.Error as error:
        terminal.complain(str(error))
        return _BAD_INPUT
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains as it flushes at exit
        return _PIPE_CLOSED
    return status


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="primlet", description=__doc__, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"primlet {metadata.version('primlet')}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in COMMANDS:
        description = inspect.getdoc(command) or ""
        subparser = subparsers.add_parser(
            command.__name__.rpartition(".")[2],
            help=description.partition("\n")[0],
            description=description,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        subparser.set_defaults(run=command.run)
        command.configure(subparser)
    return parser
