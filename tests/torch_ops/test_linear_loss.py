"""linear_cross_entropy, against the whole logits in float64."""

from functools import partial

import pytest
import torch
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import primlet as pl
import primlet.torch as pt
from benchmarks.training import peak_bytes
from tests.support import torch_oracle as oracle
from tests.support.torch_oracle import assert_matches, assert_near, assert_opcheck_passes, leaves, noise, with_gradients
from tests.torch_ops.cases import linear_loss_options, whole_linear_loss

pytestmark = pytest.mark.engines("cpu", "cuda")

chunked = partial(pt.linear_cross_entropy, chunk_rows=2)


def plain(device, dtype=torch.float64):
    return {key: linear_loss_options(device, dtype)[key] for key in ("x", "linear_weight", "labels")}


@pytest.mark.parametrize("chunk_rows", [None, 1, 4])
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_every_option_together(device, reduction, chunk_rows):
    """The incoming gradient is random, so without a reduction each row has its own."""
    function = partial(pt.linear_cross_entropy, chunk_rows=chunk_rows)
    found = assert_matches(function, whole_linear_loss, reduction=reduction, **linear_loss_options(device))
    assert found.keys() == {"result", "x", "linear_weight", "linear_bias", "temperature"}


@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.parametrize("frozen", ["x", "linear_weight"])
def test_a_frozen_input_costs_no_product(device, frozen, reduction):
    arguments = leaves(plain(device)) | {"reduction": reduction}
    arguments[frozen].requires_grad_(False)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        found = with_gradients(pt.linear_cross_entropy, arguments)
    products = [event for event in profile.events() if event.name in ("aten::mm", "aten::addmm_")]
    assert len(products) == (2 if reduction == "mean" else 3)
    assert_near(found, with_gradients(whole_linear_loss, arguments))


def test_a_tied_weight_gets_both_gradients(device):
    def tied(loss, x, labels):
        return loss(functional.embedding(labels.clamp(min=0).flip(0), x), x, labels)

    arguments = {"x": noise(5, 4, device=device), "labels": plain(device)["labels"]}
    assert_matches(partial(tied, chunked), partial(tied, whole_linear_loss), **arguments)


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_an_ignored_row_may_hold_anything(device, reduction):
    arguments = plain(device) | {"ignore_index": 2, "reduction": reduction}
    arguments["labels"].clamp_(min=0)
    exact = with_gradients(whole_linear_loss, leaves(arguments))
    arguments["x"][arguments["labels"] == 2] = torch.nan
    assert_near(with_gradients(chunked, leaves(arguments)), exact)


@pytest.mark.parametrize("rows", [0, 3])
@pytest.mark.parametrize("reduction", ["mean", "sum"])
def test_without_a_counted_row_it_does_as_torch(device, rows, reduction):
    arguments = {"x": noise(rows, 4, device=device), "labels": torch.full([rows], -100, device=device)}
    found = with_gradients(chunked, leaves(plain(device) | arguments | {"reduction": reduction}))
    assert found["result"].isnan() if reduction == "mean" else found["result"] == 0
    assert not found["x"].any()
    assert not found["linear_weight"].any()


def test_the_weights_gradient_is_summed_in_f32(device):
    """Each of 600 chunks adds the same term, and a bf16 sum stops growing at about 256 of them."""
    arguments = plain(device, torch.bfloat16) | {"reduction": "sum"}
    arguments |= {"x": arguments["x"][0, :1].expand(1200, 4) / 8, "labels": torch.zeros(1200, device=device).long()}
    found = with_gradients(chunked, leaves(arguments))
    assert found["result"].dtype == torch.float32
    exact = with_gradients(whole_linear_loss, leaves(arguments, torch.float64))
    assert_near({name: each.bfloat16() for name, each in found.items()}, exact)


@pytest.mark.parametrize("autocast", [False, True])
def test_a_loss_scale_keeps_f16_gradients_from_underflowing(device, autocast):
    arguments = plain(device, torch.float16) | {"weight": torch.full([5], 2.0**-28, device=device), "reduction": "sum"}
    arguments["x"] /= 8
    loss_scale = torch.tensor(2.0**28, device=device)
    exact = with_gradients(whole_linear_loss, leaves(arguments, torch.float64), loss_scale)
    with torch.autocast(device.type, torch.float16, enabled=autocast):
        found = with_gradients(chunked, leaves(arguments, torch.float32 if autocast else None), loss_scale)
    assert_near({name: found[name].half() for name in ("x", "linear_weight")} | {"result": exact["result"]}, exact)


def test_autocast_runs_the_products_in_its_type(device):
    arguments = leaves(plain(device, torch.float32))
    with torch.autocast(device.type, torch.bfloat16):
        found, theirs = with_gradients(chunked, arguments), with_gradients(whole_linear_loss, arguments)
        logits = functional.linear(arguments["x"], arguments["linear_weight"])
    assert {each.dtype for each in found.values()} == {torch.float32}
    assert_near({name: each.bfloat16() for name, each in found.items()}, theirs)
    torch.testing.assert_close(found["result"], oracle.cross_entropy(logits.float(), arguments["labels"]))


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_a_retained_graph_gives_each_backward_pass_its_own_gradient(device, reduction):
    x, weight, labels = leaves(plain(device)).values()
    loss = chunked(x, weight, labels, reduction=reduction).sum()
    exact = torch.autograd.grad(whole_linear_loss(x, weight, labels, reduction=reduction).sum(), [x, weight])
    factors = 3.0, 5.0, 7.0
    passes = [torch.autograd.grad(loss * factor, [x, weight], retain_graph=factor < 7) for factor in factors]
    torch.testing.assert_close(passes, [[factor * each for each in exact] for factor in factors])


def test_under_a_checkpoint_and_without_gradients(device):
    def checkpointed(x, **options):
        return checkpoint(partial(chunked, **options), x, use_reentrant=False)

    found = assert_matches(checkpointed, whole_linear_loss, **plain(device))
    with torch.inference_mode():
        torch.testing.assert_close(chunked(*leaves(plain(device)).values()), found["result"])


def test_second_derivatives_and_undefined_gradients(device):
    x, weight, labels = leaves(plain(device)).values()
    assert torch.autograd.gradcheck(partial(chunked, labels=labels), (x, weight), fast_mode=True)
    assert torch.autograd.gradgradcheck(partial(chunked, labels=labels), (x, weight), fast_mode=True)


def test_vmap_gives_each_samples_gradient(device):
    x, weight, labels = plain(device).values()
    ours, exact = (
        torch.vmap(torch.func.grad(loss, (0, 1)), (0, None, 0))(x, weight, labels)
        for loss in (chunked, lambda x, weight, labels: functional.cross_entropy(x @ weight.T, labels))
    )
    torch.testing.assert_close(ours, exact)
    with pytest.raises(pl.InvalidArgumentError, match="no samples"):
        torch.vmap(chunked, (0, None, 0))(x[:0], weight, labels[:0])


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")
def test_a_jit_trace_serves_other_rows_and_has_gradients(device):
    arguments = plain(device)
    traced = torch.jit.trace(lambda *given: chunked(*given), tuple(leaves(arguments).values()))
    arguments |= {name: arguments[name][:1] for name in ("x", "labels")}
    assert_matches(lambda x, linear_weight, labels: traced(x, linear_weight, labels), whole_linear_loss, **arguments)


@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.full)])
def test_compiled(device, compiled, reduction, backend):
    function = compiled(chunked, backend=backend, dynamic=backend == "inductor")
    assert_matches(function, whole_linear_loss, reduction=reduction, **linear_loss_options(device))


@pytest.mark.parametrize("reduction", [pytest.param("mean", marks=pytest.mark.full), "none"])
def test_opcheck(device, reduction):
    assert_opcheck_passes(chunked, plain(device) | {"reduction": reduction})


@pytest.mark.engines("cuda")
def test_it_waits_for_nothing_so_a_cuda_graph_can_hold_it(device):
    arguments, d_loss = leaves(plain(device, torch.bfloat16)), torch.ones((), device=device)
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        stream.wait_stream(torch.cuda.default_stream())
        with_gradients(chunked, arguments, d_loss)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=stream):
        found = with_gradients(chunked, arguments, d_loss)
    arguments["labels"].copy_(arguments["labels"].flip(0))
    graph.replay()
    torch.testing.assert_close(found, with_gradients(chunked, leaves(arguments), d_loss))


def test_a_group_of_one(device, alone):
    assert_matches(partial(chunked, group=alone, shard_start=0), whole_linear_loss, **linear_loss_options(device))


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_memory_does_not_grow_with_the_rows(device, reduction):
    classes, width, chunk_rows = 2000, 4, 32

    def beyond_the_gradients(rows):
        x, weight = (noise(count, width, dtype=torch.float32, device=device) for count in (rows, classes))
        arguments = leaves({"x": x, "linear_weight": weight, "labels": torch.arange(rows, device=device)})
        function = partial(pt.linear_cross_entropy, chunk_rows=chunk_rows, reduction=reduction)
        with_gradients(function, arguments)
        return peak_bytes(lambda: with_gradients(function, arguments), device) - x.nbytes - weight.nbytes

    chunk = 4 * chunk_rows * classes
    assert chunk <= beyond_the_gradients(128) < 1.2 * chunk
    assert chunk <= beyond_the_gradients(1024) < 1.2 * chunk


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"linear_weight": torch.zeros(4, 5)}, r"must have \(classes, features\)"),
        ({"linear_weight": torch.zeros(0, 4)}, "no rows"),
        ({"linear_weight": torch.zeros(5, 4, dtype=torch.bfloat16)}, "must have one type"),
        ({"linear_bias": torch.zeros(4)}, "one element for each class"),
        ({"labels": torch.zeros(6, dtype=torch.int64)}, "one for each row"),
        ({"labels": torch.zeros(2, 3, 5)}, "must be integers"),
        ({"labels": torch.zeros(2, 3, dtype=torch.complex64)}, "must be integers"),
        ({"weight": torch.zeros(5, 4)}, "linear_weight"),
        ({"temperature": torch.ones(5)}, "one for each row"),
        ({"chunk_rows": 0}, "at least 1"),
        ({"reduction": "max"}, "reduction"),
        ({"shard_start": 0}, "go together"),
        ({"label_smoothing": 2.0, "labels": torch.full((2, 3), -100)}, "label_smoothing"),
    ],
    ids=lambda each: "-".join(each) if isinstance(each, dict) else "",
)
def test_bad_input_is_refused(device, wrong, message):
    arguments = plain(device, torch.float32)
    arguments |= {name: each.to(device) if torch.is_tensor(each) else each for name, each in wrong.items()}
    with pytest.raises(pl.InvalidArgumentError, match=message):
        pt.linear_cross_entropy(arguments.pop("x"), **arguments)


def test_a_label_out_of_range_is_never_silent(device):
    x, weight, labels = plain(device).values()
    labels[1, 2] = 5
    if device.type == "cpu":
        with pytest.raises(pl.InvalidArgumentError, match="label"):
            chunked(x, weight, labels)
    else:
        assert chunked(x, weight, labels).isnan()
