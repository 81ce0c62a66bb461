"""Work on a SYCL queue that primlet and dpnp know nothing of, as torch's is."""

import contextlib
import ctypes
import os
import shutil
import subprocess
from ctypes import c_double, c_void_p
from importlib import metadata
from pathlib import Path

import numpy as np

from tests.support.optional import absent


def build_library(folder):
    if not shutil.which("c++"):
        absent("a C++ compiler")
    runtime = metadata.distribution("intel-sycl-rt")
    prefix = Path(os.path.normpath(runtime.locate_file("../../..")))
    source, library = Path(__file__).with_suffix(".cpp"), folder / "foreign_work.so"
    options = ["-std=c++17", "-shared", "-fPIC", "-w", f"-I{prefix / 'include'}"]
    subprocess.run(["c++", *options, source, prefix / "lib" / "libsycl.so.9", "-o", library], check=True)
    return library


class ForeignWork:
    """dpctl must have been imported, which loads the SYCL runtime."""

    def __init__(self, library):
        self._library, self._is_open, self._held = ctypes.CDLL(library), ctypes.c_bool(), []
        self._library.begin_recording.restype = c_void_p

    def hold_up(self, queue, seconds=60.0):
        """Nothing more starts on an in-order queue until `let_go`, or until the time is over."""
        self._library.hold_up(_address(queue), ctypes.byref(self._is_open), c_double(seconds))
        self._held.append((queue, None))

    def let_go(self):
        self._is_open.value = True
        for queue, _ in self._held:
            queue.wait()
        self._held, self._is_open.value = [], False

    def write_late(self, queue, memory, values):
        """A launch that did not wait for this would have ample time to run first."""
        image = np.ascontiguousarray(values).reshape(-1).view(np.uint8)
        self.hold_up(queue, 0.2)
        queue.memcpy_async(memory, image, image.nbytes)
        self._held.append((queue, (memory, image)))

    @contextlib.contextmanager
    def recording(self, queue):
        """Gives a function that replays the graph and waits."""
        graph = c_void_p(self._library.begin_recording(_address(queue)))
        try:
            yield lambda: self._library.replay(graph, _address(queue))
        finally:
            self._library.end_recording(graph)

    def renew(self, queue, other):
        self._library.renew(_address(queue), _address(other))


def _address(queue):
    return c_void_p(queue.addressof_ref())
