"""What an editor and a type checker show for each public name."""

import inspect
import re

import pytest

from tests.support.optional import import_peer
from tests.support.public import MODULES, PACKAGE, import_public, public_objects


def is_written_out(value):
    """Whether primlet spells its parameters. Enums and plain exceptions take Python's."""
    function = value.__init__ if inspect.isclass(value) else value
    return callable(function) and getattr(function, "__module__", "").startswith("primlet")


def docstring(value):
    """A method that overrides another shows that one's."""
    return inspect.getdoc(value) if inspect.isfunction(value) else value.__doc__


@pytest.mark.parametrize("module", MODULES)
def test_every_public_name_and_method_has_a_docstring(module):
    module = import_public(module)
    objects = {module.__name__: module} | public_objects(module)
    # A dataclass without a docstring gets its signature as one.
    assert [name for name, value in objects.items() if (docstring(value) or f"{name}(").startswith(f"{name}(")] == []


def test_a_type_checker_sees_each_parameter_by_name(tmp_path, monkeypatch):
    mypy = import_peer("mypy.api")
    objects = {
        f"{module}.{name}": value
        for module in MODULES
        for name, value in public_objects(import_public(module)).items()
        if is_written_out(value)
    }
    program = [f"import {', '.join(MODULES)}", *(f"reveal_type({name})" for name in objects)]
    program += ["primlet.explain(primlet.softmax, [1.0], axes=0)"]
    (tmp_path / "primlet").symlink_to(PACKAGE)
    monkeypatch.chdir(tmp_path)
    # Reading NumPy's and torch's types would take a minute, and change nothing here.
    options = ["--no-site-packages", "--ignore-missing-imports", "--follow-imports=silent", "--no-incremental"]
    report, _, _ = mypy.run([*options, "-c", "\n".join(program)])

    seen = dict(zip(objects, re.findall(r'Revealed type is "(.*)"', report), strict=True))
    assert 'Unexpected keyword argument "axes"' in report
    del seen["primlet.explain"]  # its parameters are its function's, as the line above shows
    for name, signature in seen.items():
        assert not re.search(r"\*\*\w+:", signature), name
        for parameter in inspect.signature(objects[name]).parameters.values():
            assert parameter.kind is parameter.POSITIONAL_ONLY or re.search(rf"\b{parameter.name}:", signature), name
