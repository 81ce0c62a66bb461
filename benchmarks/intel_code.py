"""Count what Intel's compiler makes of the softmax kernels. It needs no GPU, and times nothing.

Usage: OCLOC=FOLDER/ocloc python -m benchmarks.intel_code, after .ci/get-ocloc FOLDER
"""

from __future__ import annotations

import argparse
import itertools
import os
import re
from dataclasses import replace

from primlet.engines.sycl.compilers import chosen_compiler, spirv_of
from tests.support import xe


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.intel_code", description=__doc__)
    parser.add_argument("--match", default="", help="keep the cases whose names match this regular expression")
    pattern = parser.parse_args().match
    if not (ocloc := os.environ.get("OCLOC")):
        parser.error("OCLOC must name Intel's offline compiler, which .ci/get-ocloc fetches")

    compiler = chosen_compiler()
    print(f"SPIR-V by {compiler}. Each sweep over memory lists how many loads it issues before each wait.")
    print(f"{'':36} {'kernel':11} {'spilled':>7} {'instructions an element':>24}  loads")
    for gpu, shape, dtype, direction in itertools.product(
        xe.GPUS, xe.SHAPES, ("bf16", "f16", "f32"), ("forward", "backward")
    ):
        name, device = f"{gpu} {shape} {dtype} {direction}", replace(xe.GPUS[gpu], compiler=compiler)
        if re.search(pattern, name):
            for kernel in xe.softmax_kernels(device, xe.SHAPES[shape], dtype, forward=direction == "forward"):
                built = xe.build(ocloc, gpu, spirv_of(kernel, device))
                loads = ", ".join("+".join(map(str, sweep.bursts)) for sweep in built.sweeps())
                counts = f"{built.field('spill_size'):7} {xe.instructions_per_element(kernel, built):24.1f}"
                print(f"{name:36} {kernel.builder.__name__:11} {counts}  {loads}", flush=True)


if __name__ == "__main__":
    main()
