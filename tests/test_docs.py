"""The manual's examples run and print what it shows, its links lead somewhere, and its reference is whole."""

import dataclasses
import doctest
import inspect
import json
import re
from urllib.parse import urlsplit

import pytest

import primlet as pl
from primlet import extend
from primlet.kernels.formulas.binary import BINARY
from primlet.kernels.formulas.eltwise import ELTWISE
from primlet.pd.implementation import ranking
from primlet.pd.registry import PRIMITIVES
from primlet.verbose.settings import _TOKENS
from tests.support.devices import ARC_A, H100
from tests.support.manual import PAGES, ROOT, anchors_of, blocks_of, examples_of, links_of
from tests.support.optional import absent
from tests.support.processes import run_script
from tests.support.public import public_objects

API, DISPATCH = ROOT / "docs/api.md", ROOT / "docs/dispatch.md"
RUN_EXAMPLES = """
    import json, re, sys
    page, examples, namespace = sys.argv.pop(1), json.loads(sys.argv.pop(1)), {"__name__": "__main__"}
    for line, code, _ in examples:
        try:
            exec(compile("\\n" * line + code, page, "exec"), namespace)
        except Exception as error:
            if not re.search("No module named '(?!primlet)|pip install|engine needs", str(error)):
                raise
            print(error)
            break
        print(end="\\0", flush=True)
"""
VARYING = {
    "DEVICE": r"\w+ host( with \w+)?|(?<=,nthr:)\d+|(?<=,cpu,isa:)\w+",
    "TIME": r"(?<=\d,)\d[\d.e+-]*$|(?<=,v1,)\d+\.\d+|\d[\d.]* ?[mµun]?s\b",
    "LINE": r"(?<=\.py:)\d+",
    "VERSION": r"(?<=,primlet v)\S+",
    "COMPILER": r"\b(dpex|spirv)(?=:)",
}


def steady(output):
    """Without what differs between machines, runs and edits."""
    lines = output.splitlines()
    for name, pattern in VARYING.items():
        lines = [re.sub(pattern, name, line) for line in lines]
    return "".join(f"{line.rstrip()}\n" for line in lines)


def name_of(page):
    return page.name


@pytest.mark.parametrize("page", [page for page in PAGES if examples_of(page)], ids=name_of)
def test_the_examples_run_and_print_what_the_page_shows(page, tmp_path, monkeypatch):
    """Each page has a process of its own, as a reader's would. In a text block, `...` stands for any output."""
    examples = examples_of(page)
    monkeypatch.chdir(tmp_path)
    *outputs, missing = run_script(RUN_EXAMPLES, str(page), json.dumps(examples)).split("\0")
    for example, printed in zip(examples, outputs):
        if example.shown is not None:
            agrees = doctest.OutputChecker().check_output(steady(example.shown), steady(printed), doctest.ELLIPSIS)
            assert agrees, f"{page.name}:{example.line} shows\n{example.shown}but prints\n{printed}"
    if "needs Linux on x86-64" in missing:  # so not even CI can have it
        pytest.skip(missing.strip())
    if len(outputs) < len(examples):
        absent(f"what {page.name}:{examples[len(outputs)].line} needs ({missing.strip()})")


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_relative_links_lead_to_a_file_and_a_heading(page):
    for link in map(urlsplit, links_of(page)):
        if not link.scheme:
            target = page.parent / link.path if link.path else page
            assert target.exists(), link.geturl()
            assert not link.fragment or link.fragment in anchors_of(target), link.geturl()


def code_spans(page):
    return {span.content for block in blocks_of(page) for span in block.children or () if span.type == "code_inline"}


def reference_entries():
    """By name, the parameters that the API page gives, or None. It has them in text blocks and tables' first cells."""
    blocks, entries = blocks_of(API), []
    for row, cell, block in zip(blocks, blocks[1:], blocks[2:]):
        if block.info == "text":
            entries += re.split(r"\n(?=\S)", block.content.strip())
        elif (row.type, cell.type) == ("tr_open", "td_open"):
            entries += [span.content for span in block.children if span.type == "code_inline"]
    found, owner = {}, ""
    for entry in entries:
        name, bracket, rest = " ".join(entry.split()).partition("(")
        if name.startswith("."):
            name = owner + name
        elif inspect.isclass(getattr(pl, name.partition(".")[0], None)):
            owner = name.partition(".")[0]
        found[name] = bracket + rest or found.get(name)
    return found


def parameters_of(value):
    """Without annotations or `self`."""
    signature = inspect.signature(value)
    bare = [each.replace(annotation=each.empty) for each in signature.parameters.values() if each.name != "self"]
    return str(inspect.Signature(bare)).replace("'", '"')


def test_the_reference_has_every_public_name_member_and_field():
    objects = public_objects(pl)
    classes = {name: value for name, value in objects.items() if dataclasses.is_dataclass(value)}
    entries = reference_entries()
    fields = {
        f"{name}.{field.name}"
        for name, value in classes.items()
        for field in dataclasses.fields(value)
        if field.name[0] != "_" and field.name not in (entries.get(name) or "")
    }
    inherited = {name for name in objects if name.endswith(".desc") and name != "Memory.desc"}  # described once
    assert ({*pl.__all__, *objects, *fields} - inherited) - entries.keys() == set()


def test_the_reference_gives_the_real_signatures_and_no_others():
    objects = public_objects(pl)
    documented = {name: parameters for name, parameters in reference_entries().items() if parameters}
    functions = {name for name, value in objects.items() if inspect.isroutine(value)}
    assert documented == {name: parameters_of(objects[name]) for name in functions | documented.keys()}


def test_the_reference_names_every_algorithm():
    assert {name.removesuffix("_use_dst_for_bwd") for name in (*ELTWISE, *BINARY)} - code_spans(API) == set()


def test_the_dispatch_page_names_every_implementation_and_verbose_token():
    desc = pl.MemoryDesc((1,), "f32")
    problem = pl.Reorder.pd("cpu", desc, desc)._problem
    names = {
        strategy(problem, device).name
        for device in (pl.Engine("cpu").device, ARC_A, H100)
        for kind in PRIMITIVES.values()
        for strategy, _ in ranking(kind, device.engine)
    }
    assert {*names, *_TOKENS} - code_spans(DISPATCH) == set()


def test_the_readme_shows_softmaxs_validation_class_as_it_is():
    assert inspect.getsource(PRIMITIVES["softmax"].validations[0]) in (ROOT / "README.md").read_text()


def test_the_extending_page_has_every_name():
    page = (ROOT / "docs/extending.md").read_text()
    assert [name for name in extend.__all__ if not re.search(rf"(`|extend\.){name}\b", page)] == []
