"""Programs and modules that an earlier release saved. stored/make.py says what they hold."""

from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch.nn import functional

from tests.support import torch_oracle as oracle
from tests.support.torch_oracle import assert_near, leaves, with_gradients
from tests.torch_ops.stored import make

pytestmark = pytest.mark.engines("cpu")

FOLDER = Path(__file__).parent / "stored" / "ecc17bd"
VALUES = torch.load(FOLDER / "values.pt")
OPERATORS = {
    *(f"{name}{end}" for name in ("softmax", "logsumexp", "cross_entropy", "eltwise") for end in ("", "_backward")),
    *(f"sharded_{name}{end}" for name in ("softmax", "cross_entropy") for end in ("", "_backward")),
    "sharded_logsumexp",
    "sum_over_ranks",
}


def unsharded(function):
    return lambda *arguments, group=None, shard_start=None, **options: function(*arguments, **options)


EXACT = SimpleNamespace(
    **{name: unsharded(getattr(oracle, name)) for name in ("softmax", "log_softmax", "logsumexp", "cross_entropy")},
    eltwise=lambda x, alg: functional.gelu(x, approximate="tanh"),
    threshold=functional.threshold,
    powi=torch.pow,
)


def assert_all_near(actual, exact):
    assert_near(dict(enumerate(actual)), dict(enumerate(exact)))


def test_each_operator_gives_what_it_gave_and_trains(alone):
    given, seen = VALUES["inputs"], set()
    doubles = [each.double() if each.is_floating_point() else each for each in given]
    for prefix, group in (("", None), ("sharded_", alone)):
        programs = {}
        for function in (make.results, make.gradients):
            name = prefix + function.__name__
            programs[function] = program = torch.export.load(FOLDER / f"{name}.pt2").module()
            seen |= {str(node.target).split(".")[1] for node in program.graph.nodes if "primlet." in str(node.target)}
            assert_all_near(program(*given), VALUES[name])
            assert_all_near(program(*given), function(EXACT, *doubles, group=group))

        tracked = [each.clone().requires_grad_() for each in given[:3]]
        loss = sum(each.square().sum() for each in programs[make.results](*tracked, *given[3:]))
        assert_all_near(torch.autograd.grad(loss, tracked), make.gradients(EXACT, *doubles, group=group))
    assert seen == OPERATORS


def test_each_module_gives_what_it_gave_and_trains(engine):
    layers = torch.load(FOLDER / "modules.pt", weights_only=False)
    x, bias, temperature, mask, labels, weight = VALUES["inputs"]
    batch, learned = {"bias": bias, "mask": mask}, {"temperature": layers["softmax"].temperature}
    cases = {
        "softmax": (partial(oracle.softmax, causal=True, **make.SCALING), batch, learned),
        "log_softmax": (partial(oracle.log_softmax, temperature=temperature), batch, {}),
        "cross_entropy": (partial(oracle.cross_entropy, weight=weight.double(), **make.LOSS), {"labels": labels}, {}),
        "bare": (oracle.cross_entropy, {"labels": labels}, {}),
    }
    for name, (expression, inputs, parameters) in cases.items():
        arguments = {"x": x} | inputs

        def call(x, temperature=None, layer=layers[name], **others):
            return layer(x, **others)

        actual = with_gradients(call, leaves(arguments) | parameters)
        assert_near({name: actual["result"]}, {name: VALUES["modules"][name]})
        assert_near(actual, with_gradients(expression, leaves(arguments | parameters, torch.float64)))
    layers["bare"].weight = weight
    assert list(layers["bare"].state_dict()) == ["weight"]
