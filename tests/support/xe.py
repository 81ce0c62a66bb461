"""What Intel's offline compiler makes of a kernel: its machine code, read and counted. Nothing here runs on a GPU."""

import os
import re
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import primlet as pl
from tests.support.devices import ARC_A, ARC_B, MAX, described

GPUS = {"dg2": ARC_A, "pvc": MAX, "bmg": ARC_B}
LARGE_BUFFERS = "-ze-opt-greater-than-4GB-buffer-required"
SHAPES = {
    "rows of 128": (1 << 19, 128),
    "rows of 768": (65536, 768),
    "rows of 1001": (65536, 1001),
    "rows of 1024": (65536, 1024),
    "rows of 4096": (16384, 4096),
    "long rows": (2048, 128256),
    "two long rows": (2, 1 << 20),
    "columns": (128, 128, 4096),
    "long columns": (16, 4096, 4096),
}

_LINE = re.compile(r"(?P<predicate>\([^)]*\))?\s*(?P<name>\S+)\s*(?:\((?P<lanes>\d+)\|M\d+\))?(?P<rest>.*)")


class BuildError(Exception):
    pass


class Instruction(NamedTuple):
    predicate: str
    name: str
    lanes: int
    rest: str

    @property
    def is_access(self):
        """To device memory, with an address for each lane. The others fetch the kernel's arguments."""
        return self.name.startswith(("load.ugm", "store.ugm")) and ".a64" in self.name and self.lanes > 1

    @property
    def is_load(self):
        return self.is_access and self.name.startswith("load")

    @property
    def token(self):
        """A message takes a token, and whatever needs its result names that."""
        return next(iter(re.findall(r"\$(\d+)[,}]", self.rest.partition("{")[2])), None)

    def waits_for(self, tokens):
        if self.name == "sync.allwr":
            named = re.findall(r"\$(\d+)", self.rest)
            return bool(tokens & set(named) if named else tokens)
        return bool(tokens & {*re.findall(r"\$(\d+)\.dst", self.rest), self.token})  # a token is reused once it is free


class Sweep(NamedTuple):
    """One turn of a loop, or a whole kernel that has none, with every pack present."""

    instructions: list[Instruction]

    @property
    def bursts(self):
        """How many loads are issued before each wait for one of them."""
        bursts, pending = [], set()
        for each in self.instructions:
            if each.waits_for(pending):
                bursts, pending = [*bursts, len(pending)], set()
            if each.is_load:
                pending.add(each.token)
        return bursts + [len(pending)] * bool(pending)


class Build(NamedTuple):
    binary: bytes
    assembly: str

    def field(self, name):
        """A number from the text in the binary's .ze_info section, or 0."""
        return max(map(int, re.findall(rb"\b%b:\s+(\d+)" % name.encode(), self.binary)), default=0)

    def sweeps(self):
        """The loops that load, or else the whole kernel."""
        code, labels = _parsed(self.assembly)
        path, loops = _fullest_path(code, labels)
        sweeps = [Sweep([code[place] for place in path if place in loop]) for loop in loops]
        return [each for each in sweeps if each.bursts] or [Sweep([code[place] for place in path])]


def softmax_kernels(device, dims, dtype, *, forward):
    """What `device` would launch for a plain softmax over axis 1."""
    engine, desc = described(device), pl.MemoryDesc(dims, dtype)
    pd = pl.SoftmaxForward.pd(engine, desc, desc, 1) if forward else pl.SoftmaxBackward.pd(engine, desc, desc, desc, 1)
    return [launch.kernel for launch in pd._implementation.plans(aligned=True)[-1].launches]


def instructions_per_element(kernel, built):
    """Over all of its sweeps, for each element of one input's whole packs in a full tile."""
    tiling = kernel.constants.walk.tiling
    elements = tiling.packs * tiling.positions_per_pack * tiling.rows_per_item
    return sum(len(sweep.instructions) for sweep in built.sweeps()) / elements


def build(ocloc, gpu, spirv, options=LARGE_BUFFERS):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "kernel.spv").write_bytes(spirv)
        command = [ocloc, "compile", "-spirv_input", "-file", "kernel.spv", "-device", gpu, "-output_no_suffix"]
        dumps = {"IGC_ShaderDumpEnable": "1", "IGC_DumpToCustomDir": name, "IGC_ShaderDumpRegexFilter": r"\.asm$"}
        environment = os.environ | dumps | {"NEO_CACHE_PERSISTENT": "0"}
        done = subprocess.run(
            [*command, "-options", options], cwd=folder, env=environment, capture_output=True, text=True
        )
        if done.returncode:
            raise BuildError(done.stdout + done.stderr)
        last_attempt = max(folder.glob("*.asm"), key=lambda path: path.stat().st_mtime_ns)
        return Build((folder / "kernel.bin").read_bytes(), last_attempt.read_text())


def _parsed(assembly):
    code, labels = [], {}
    for line in filter(None, (line.partition("//")[0].strip() for line in assembly.splitlines())):
        if line.endswith(":"):
            labels[line[:-1]] = len(code)
        else:
            predicate, name, lanes, rest = _LINE.match(line).groups()
            code.append(Instruction(predicate or "", name, int(lanes or 1), rest))
    return code, labels


def _fullest_path(code, labels):
    """The places along the way that has the most accesses, exponentials and uses of local memory, and the loops.

    Among such ways it takes the shortest, which leaves out rare cases such as a division by a denormal.
    """
    end, loops = len(code), []
    best = {end: ((0, 0, 0), None)}
    for place, each in reversed(list(enumerate(code))):
        following = [end if "EOT" in each.rest else place + 1]
        if each.name.partition(".")[0] in ("goto", "jmpi"):
            target = [labels[word] for word in each.rest.split() if word in labels][-1]
            if target <= place:
                loops.insert(0, range(target, place + 1))
            else:
                following = [place + 1, target] if re.search(r"f\d", each.predicate) else [target]
        chosen = max(following, key=lambda later: best[later][0])
        accesses, work, brevity = best[chosen][0]
        best[place] = (
            (accesses + each.is_access, work + (each.name == "math.exp" or "slm" in each.name), brevity - 1),
            chosen,
        )
    path = [0]
    while best[path[-1]][1] != end:
        path.append(best[path[-1]][1])
    return path, loops
