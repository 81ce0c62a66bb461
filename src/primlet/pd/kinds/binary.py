"""An operation on each pair of elements."""

from collections.abc import Mapping
from dataclasses import dataclass

from primlet.core.attr import AttrMask
from primlet.core.device_info import DeviceInfo
from primlet.core.post_ops import short_name
from primlet.kernels.formulas.binary import BINARY
from primlet.kernels.formulas.epilogue import Combine
from primlet.kernels.formulas.steps import Recipe, Scale
from primlet.pd.checks import check_concrete, require
from primlet.pd.elementwise import ElementwiseProblem
from primlet.pd.problem import Extents, Operand
from primlet.pd.validation import Checks, Kernels, Validation
from primlet.verbose.formats import Info, format_dims
from primlet.verbose.reasons import Reason


class Binary(Validation):
    kernels = Kernels.ELEMENTWISE

    def checks(self) -> Checks:
        yield self.expect_device_types()
        yield self.expect_attributes(AttrMask.SCALES | AttrMask.POST_OPS)


@dataclass(frozen=True)
class BinaryProblem(ElementwiseProblem):
    kind = "binary"
    validations = (Binary,)
    forward_operands = (
        Operand("src0", Extents.OWN, may_be_output=True),
        Operand("src1", Extents.OWN, may_be_output=True),
        Operand("src2", Extents.OWN, is_optional=True, may_be_output=True, may_be_unused=True),
        Operand("dst", Extents.OWN, is_output=True),
    )
    has_directions, scaled = False, ("src0", "src1")

    alg: str

    def check(self) -> None:
        kind, sources, alg = self.kind, dict(self.given), short_name(self.alg, "binary_")
        vars(self)["alg"], dst, src0, src1 = alg, sources.pop("dst"), sources["src0"], sources["src1"]
        require(kind, alg in BINARY, Reason.ALGORITHM, f"{alg!r} is not one of {', '.join(BINARY)}")
        detail = f"the algorithm is {alg!r}; 'select' needs a condition, and no other takes one"
        require(kind, (alg == "select") == ("src2" in sources), Reason.MISSING_ARGUMENT, detail)
        check_concrete(kind, "src0", src0)
        for name, desc in sources.items():
            detail = f"{name} has shape {desc.dims} but must have dst's {dst.dims}, or 1 in place of any extent"
            require(kind, desc.rank == dst.rank, Reason.RANKS.format(name, "dst", desc.rank, dst.rank), detail)
            for dim, extent in enumerate(desc.dims):
                require(kind, extent in (1, dst.dims[dim]), Reason.DIMENSION.format(name, dim), detail)
        detail = f"dst has shape {dst.dims}, which neither {src0.dims} nor {src1.dims} fills"
        for dim, (extent, *own) in enumerate(zip(dst.dims, src0.dims, src1.dims)):
            require(kind, extent in own, Reason.EXTENTS.format("src1", dim, "dst", dim), detail)
        super().check()

    @property
    def options(self) -> dict[str, object]:
        return {"alg": f"binary_{self.alg}"}

    @property
    def notable_options(self) -> dict[str, object]:
        return {"alg": self.alg}

    @property
    def verbose_names(self) -> Mapping[str, str]:
        return {name: name[:3] for name, _ in self.given}

    def info(self, device: DeviceInfo, impl_name: str, *, resolved: bool = True) -> Info:
        shapes = ":".join(format_dims(desc.dims) for _, desc in self.given[:-1])
        return super().info(device, impl_name, resolved=resolved)._replace(problem_desc=shapes)

    @property
    def _formula(self) -> Recipe:
        combine = Combine(self.alg, self.inputs[1:], "src1_scale" if "src1" in self.attr.scales else None)
        return Recipe((Scale("src0_scale"),) * ("src0" in self.attr.scales) + (combine,))
