"""Imports numba-dpex 0.23, its last release, as a compiler only. Its own launcher and dpnp ufuncs stay unusable.

It predates the numba, dpctl and dpnp that we pin. Every use of a private API to bridge that gap is in this file.
"""

import glob
import importlib
import sys
from types import ModuleType
from typing import Any
from unittest import mock

import dpctl
import dpnp
import dpnp.scipy.special
import dpnp.tensor
from numba.core.cpu import CPUTargetOptions


def _stand_in(name: str, **attributes: object) -> None:
    sys.modules[name] = ModuleType(name)
    vars(sys.modules[name]).update(attributes)


def _import_numba_dpex() -> Any:
    # Two names that have moved.
    sys.modules["dpctl.tensor"] = dpctl.tensor = dpnp.tensor
    dpnp.erf = dpnp.scipy.special.erf

    # The launcher's extension module needs a libsycl that is no longer shipped.
    _stand_in("numba_dpex.core.runtime._dpexrt_python", c_helpers={})

    # dpnp's ufuncs can no longer be adapted, so the typing rules for them are withdrawn.
    _stand_in(
        "numba_dpex.numba_patches.patch_ufuncs",
        patch=lambda: sys.modules["numba_dpex.core.typing.dpnpdecl"].registry.globals.clear(),
    )

    # It searches for dpctl's C library under a name that ends in ".0".
    plain_glob = glob.glob
    with mock.patch("glob.glob", lambda pattern, **options: plain_glob(pattern.removesuffix(".0"), **options)):
        return importlib.import_module("numba_dpex")


class _Options(CPUTargetOptions):  # type: ignore[misc]
    """numba's compiler flags take no new attributes, so numba-dpex's own options are kept off them."""

    def _apply(self, flags: Any, options: dict[str, Any]) -> None:
        super()._apply(flags, {key: options[key] for key in options.keys() - {"_compilation_mode", "experimental"}})


numba_dpex = _import_numba_dpex()

_dispatcher = numba_dpex.kernel_api_impl.spirv.dispatcher.SPIRVKernelDispatcher
_dispatcher.targetdescr.options = _Options
_dispatcher._get_dispatcher_for_current_target = lambda self: self  # numba dropped it, along with retargeting

# It counts on something else having loaded these lowerings.
for _name in ("builtins", "iterators", "numbers", "rangeobj", "tupleobj"):
    importlib.import_module(f"numba.cpython.{_name}")

# We optimise once, after inlining, when every barrier and shuffle is visible as convergent.
numba_dpex.config.DPEX_OPT = 0
