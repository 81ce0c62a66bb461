"""Scripts in a fresh interpreter."""

import os
import subprocess
import sys
import textwrap


def run_script(script, *arguments, **environment):
    """What it printed. It must end by itself, and without an error."""
    command = [sys.executable, "-c", textwrap.dedent(script), *arguments]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout
