"""Public functions and methods are written as a signature and a docstring. Their bodies are made here.

A body passes every argument to C by position. Keywords would be slower: above 15, CPython puts them in a dictionary.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from primlet.primitives.call_cache import call_cache
from primlet.primitives.request import Operation, Request

_Function = TypeVar("_Function", bound=Callable[..., Any])


def runs(operation: Operation) -> Callable[[_Function], _Function]:
    """Makes a function that runs `operation` through the call cache, and that `explain` takes."""

    def decorate(stub: _Function) -> _Function:
        signature = inspect.signature(stub)

        def request_of(*arguments: Any, **keywords: Any) -> Request | None:
            bound = signature.bind(*arguments, **keywords)
            bound.apply_defaults()
            return operation.request({operation.names.get(name, name): each for name, each in bound.arguments.items()})

        cached = call_cache.function(operation, list(signature.parameters))
        function = _with_body(stub, signature, f"return _cached({', '.join(signature.parameters)})", _cached=cached)
        vars(function)["_request_of"] = request_of
        return function

    return decorate


def runs_primitive(stub: _Function) -> _Function:
    """Makes a primitive's `__call__`."""
    signature = inspect.signature(stub)
    return _with_body(stub, signature, f"self._cached({', '.join(list(signature.parameters)[1:])})")


def _with_body(stub: _Function, signature: inspect.Signature, body: str, **namespace: Any) -> _Function:
    bare = [each.replace(annotation=each.empty, default=each.empty) for each in signature.parameters.values()]
    namespace["__name__"] = stub.__module__
    exec(compile(f"def function{inspect.Signature(bare)}: {body}", f"<{stub.__qualname__}>", "exec"), namespace)
    function = namespace["function"]
    optional = [each for each in signature.parameters.values() if each.default is not each.empty]
    function.__defaults__ = tuple(each.default for each in optional if each.kind is not each.KEYWORD_ONLY)
    function.__kwdefaults__ = {each.name: each.default for each in optional if each.kind is each.KEYWORD_ONLY}
    function.__code__ = function.__code__.replace(co_name=stub.__name__)
    return functools.update_wrapper(function, stub)  # type: ignore[return-value]
