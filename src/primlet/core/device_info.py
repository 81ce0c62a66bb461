"""What dispatch knows of a device."""

from dataclasses import dataclass


@dataclass(frozen=True)
class DeviceInfo:
    """A device's properties. It is plain data, so a test can describe hardware that is not there."""

    engine: str
    """The engine family that drives it: "cpu", "sycl" or "cuda"."""
    name: str
    kind: str
    """"cpu" or "gpu". The `sycl` engine may run on either."""
    index: int | None = None
    """Its place among several devices of its kind."""
    has_f64: bool = True
    compute_units: int = 1
    sub_group_sizes: tuple[int, ...] = ()
    max_group_size: int = 1
    max_argument_bytes: int = 0
    max_cluster_size: int = 1
    """How many work-groups can run as one cluster that shares local memory. 1 means that there are no clusters."""
    vector_bytes: int = 0
    """The width of the vectors that the `cpu` engine compiles for, or 0 if it cannot."""
    cache_bytes: int = 1 << 20
    """The size of a CPU core's second cache."""
    compiler: str = "jit"
    """What builds its kernels, and starts the names of their implementations: "jit", "dpex", "spirv" or "cuda"."""
    has_bf16_rounding: bool = False
    """Whether a SYCL device's driver has an instruction that rounds f32 to bf16."""
    has_cache_controls: bool = False
    """Whether it takes hints on how an access should use each cache."""

    @property
    def label(self) -> str:
        """The engine field of a verbose line."""
        return self.kind if self.index is None else f"{self.kind}:{self.index}"
