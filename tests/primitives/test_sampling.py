"""The sampler's arguments, its primitives, and its agreement with transformers."""

import pickle

import numpy as np
import pytest

import primlet as pl
from tests.support import sampling_oracle as oracle
from tests.support.devices import ARC_A, H100, described
from tests.support.optional import import_peer
from tests.support.samples import noise

LOGITS = noise((4, 50))
FLAT = np.zeros((64, 1000), np.float32)


def test_tokens_are_s64_without_the_axis_and_probabilities_are_at_least_f32():
    x = noise((2, 9, 3), "bf16")
    drawn = pl.sample(x, 1, seed=0, temperature=0)
    assert (drawn.dtype, drawn.tolist()) == (np.int64, x.astype("f4").argmax(1).tolist())
    assert pl.sampling_probabilities(x, 1, impl="ref").dtype == np.float32
    assert pl.sample([1, 70, 3], seed=0, impl="ref") == 1
    assert pl.sample(LOGITS[:0], seed=0).shape == (0,)
    assert pl.sample(LOGITS, seed=0, dtype="s32", impl="ref").dtype == np.int32


def test_the_same_seed_and_offset_repeat_a_draw_and_each_other_changes_it():
    keys = [(0, 0), (1, 0), (0, 1), (2**32, 0), (0, 2**32), (-1, 0), (2**63, 0), (0, -1)]
    draws = [tuple(pl.sample(FLAT, seed=seed, offset=offset)) for seed, offset in keys * 2]
    assert draws[: len(keys)] == draws[len(keys) :]
    assert len(set(draws)) == len(keys)
    assert tuple(pl.sample(FLAT, seed=2**64 - 1)) == draws[keys.index((-1, 0))]


def test_a_number_and_an_array_of_it_give_the_same_draw():
    options = {"offset": 5, "temperature": 0.5, "top_k": 9, "top_p": 0.75, "min_p": 0.125}
    expected = pl.sample(LOGITS, seed=2**63 + 3, **options)
    for shape in (4,), (4, 1), (1,), ():
        arrays = {name: np.full(shape, value) for name, value in options.items()}
        np.testing.assert_array_equal(pl.sample(LOGITS, seed=np.array([2**63 + 3]), **arrays), expected)
    lists = {name: [value] * 4 for name, value in options.items()}
    np.testing.assert_array_equal(pl.sample(LOGITS, seed=[2**63 + 3], **lists), expected)


def test_a_row_with_its_own_seed_draws_as_it_would_alone():
    seeds = [2**60 + 1, 2**60 + 2, 7, 7]
    drawn = pl.sample(FLAT[:4], seed=seeds)
    assert drawn.tolist() == [pl.sample(FLAT[0], seed=each) for each in seeds]
    assert drawn[0] != drawn[1]


@pytest.mark.parametrize("name", ["seed", "offset"])
def test_a_list_may_hold_any_integers_of_64_bits(name):
    """No NumPy integer type holds all of these, and half of all random seeds are 2^63 or more."""
    keys, others = [2**64 - 1, 5, -7, np.uint64(2**63 + 1)], {"seed": [0], "offset": [0], "impl": "ref"}
    expected = pl.sample(FLAT[:4], **others | {name: np.array([-1, 5, -7, 1 - 2**63])})
    np.testing.assert_array_equal(pl.sample(FLAT[:4], **others | {name: keys}), expected)
    np.testing.assert_array_equal(pl.sample(FLAT[:4], **others | {name: [(each,) for each in keys]}), expected)
    for bad in 2**64, -(2**63) - 1, 0.5:
        with pytest.raises(pl.InvalidArgumentError):
            pl.sample(FLAT[:2], **others | {name: [1, bad]})


@pytest.mark.parametrize(("name", "value"), [("temperature", 0.3), ("top_k", 3), ("top_p", 0.5), ("min_p", 0.5)])
def test_none_in_a_list_leaves_that_row_unfiltered(name, value):
    shares = pl.sampling_probabilities(LOGITS, **{name: [None, value, None, value]}, impl="ref")
    np.testing.assert_allclose(shares[::2], oracle.probabilities(LOGITS[::2]), rtol=1e-5)
    np.testing.assert_allclose(shares[1::2], oracle.probabilities(LOGITS[1::2], **{name: value}), rtol=1e-5)


def test_an_empty_batch_takes_empty_lists():
    assert pl.sample(FLAT[:0], seed=[], offset=[], temperature=[], top_k=[]).shape == (0,)


def test_a_list_is_held_as_exactly_as_the_arithmetic():
    """That is f64 for these logits, and in f32 the two biases would be equal."""
    assert pl.sample(np.zeros(2, np.int32), seed=0, temperature=0, bias=[1.0, 1.0 + 1e-12], impl="ref") == 1


def test_the_positions_of_one_request_share_its_seed_and_not_its_draws():
    logits, seeds = FLAT.reshape(4, 16, 1000), np.array([[5], [6], [5], [8]])
    drawn = pl.sample(logits, seed=seeds)
    np.testing.assert_array_equal(drawn, [pl.sample(each, seed=int(seed)) for each, (seed,) in zip(logits, seeds)])
    assert len(set(drawn[0])) > 12


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        *(("temperature", each, "must be 0 for greedy") for each in (-1.0, np.inf, np.nan, 1e39)),
        *(("top_k", each, "0 for no filter") for each in (-1, 2.5, 2**64)),
        *((name, each, "from 0 to 1") for name in ("top_p", "min_p") for each in (-0.1, 1.01, np.nan)),
        *((name, each, "integer of 64 bits") for name in ("seed", "offset") for each in (1.5, 2**64, -(2**63) - 1)),
        *((name, None, "it is missing") for name in ("seed", "offset")),
        *((name, [1, None, 3, 4], f"{name}: an entry is None") for name in ("seed", "offset")),
        ("seed", np.random.default_rng(0), "it is a generator"),
        ("top_p", "0.9", "top_p"),
        ("top_k", [1.0] * 4, "must hold integers"),
        ("seed", np.ones(4), "must hold integers"),
        ("top_p", np.ones(4, bool), "must hold numbers"),
        *(("top_p", np.ones(each), r"one element for each row: \(4,\)") for each in (3, 50, (4, 50), (1, 4))),
        ("axis", (0, 1), "along one axis"),
        ("mask", np.ones(50), "must be boolean"),
        ("out", np.zeros(5, np.int64), "one element for each row"),
    ],
)
def test_a_bad_option_is_refused_even_after_a_good_call(name, value, message):
    good = {"seed": 1, "offset": 1, "temperature": 0.5, "top_k": 3, "top_p": 0.5, "min_p": 0.5, "impl": "ref"}
    pl.sample(LOGITS, **good)
    with pytest.raises(pl.InvalidArgumentError, match=message):
        pl.sample(LOGITS, **good | {name: value})


def test_one_entry_for_each_request_is_not_taken_for_one_for_each_position():
    with pytest.raises(pl.InvalidArgumentError, match="one element for each row"):
        pl.sample(np.zeros((3, 3, 9), np.float32), seed=[1, 2, 3])


def test_the_limits_of_a_row():
    with pytest.raises(pl.InvalidArgumentError, match="have no tokens"):
        pl.sample(LOGITS[:, :0], seed=0)
    with pytest.raises(pl.UnimplementedError, match="the limit is 16777216"):
        pl.sample(np.broadcast_to(np.float32(0), (1 << 24) + 1), seed=0)
    with pytest.raises(pl.InvalidArgumentError, match="overlaps src"):
        pl.sampling_probabilities(LOGITS, out=LOGITS)


SRC, TOKENS = pl.MemoryDesc((4, 64), "f32"), pl.MemoryDesc((4,), "s64")


@pytest.mark.parametrize(("primitive", "dst"), [(pl.Sample, TOKENS), (pl.SamplingProbabilities, SRC)])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda dst: {"src": SRC.with_dtype("boolean")}, "src is boolean"),
        (lambda dst: {"dst": dst.with_dtype("u8")}, "dst is u8"),
        (lambda dst: {"top_p": pl.MemoryDesc((4,), "f64")}, "top_p is f64, which Arc A770 lacks"),
        (lambda dst: {"src": pl.MemoryDesc((4, 64), "f32", "aB16b")}, "which is blocked"),
        (lambda dst: {"attr": pl.Attr(scales=["src"])}, "SCALES is set"),
        (lambda dst: {"attr": pl.Attr(pre_ops=pl.PreOps(temperature=True))}, "an option of its own"),
    ],
)
def test_each_check_has_a_case_that_trips_it(primitive, dst, change, message):
    with pytest.raises(pl.UnimplementedError, match=message):
        primitive.pd(described(ARC_A), **{"src": SRC, "dst": dst} | change(dst))


def test_a_gpu_declines_more_rows_than_a_launch_has_groups():
    with pytest.raises(pl.UnimplementedError, match="there are 2147483648 rows"):
        pl.Sample.pd(described(H100), pl.MemoryDesc((2**31, 2), "f32"), pl.MemoryDesc((2**31,), "s64"))


def test_the_primitives_give_what_the_functions_give():
    src, top_k, mask = pl.MemoryDesc.of(LOGITS), np.array([1, 5, 0, 20]), noise((4, 50), seed=1) > 0
    attr, options = (
        pl.Attr(pre_ops=pl.PreOps(mask=pl.MemoryDesc.of(mask))),
        {"top_k": top_k, "top_p": 0.9, "mask": mask},
    )
    descs = {"top_k": pl.MemoryDesc.of(top_k), "top_p": True, "attr": attr, "impl": "ref"}
    drawn, shares = np.full(4, -7), np.full_like(LOGITS, np.nan)
    sampler = pickle.loads(pickle.dumps(pl.Sample(pl.Sample.pd("cpu", src, TOKENS, **descs))))
    sampler(LOGITS, drawn, seed=2**64 - 3, **options)
    np.testing.assert_array_equal(drawn, pl.sample(LOGITS, seed=-3, **options, impl="ref"))
    pl.SamplingProbabilities(pl.SamplingProbabilities.pd("cpu", src, src, **descs))(LOGITS, shares, **options)
    expected = oracle.probabilities(np.where(mask, LOGITS, -np.inf), top_k=top_k, top_p=0.9)
    np.testing.assert_allclose(shares, expected, rtol=1e-5)
    with pytest.raises(pl.InvalidArgumentError, match="made without it"):
        sampler(LOGITS, drawn, seed=0, min_p=0.1, **options)
    with pytest.raises(pl.InvalidArgumentError, match="pass top_p="):
        sampler(LOGITS, drawn, seed=0, top_k=top_k, mask=mask)


def test_explain_and_the_verbose_line_name_the_options(capsys):
    assert pl.explain(pl.sample, LOGITS, seed=0).impl_name == "jit:sampler"
    with pl.tracing("profile_exec"):
        pl.sample(LOGITS, seed=[1, 2, 3, 4], top_p=0.5, impl="ref")
    line = capsys.readouterr().out.splitlines()[-1]
    assert ",sample,ref:any,undef,src:f32" in line
    assert " seed:s64" in line
    assert ",axis:1 numbers:temperature+top_p+offset,4x50," in line


@pytest.mark.parametrize("options", [(0.7, 50, 0.9, 0.0), (1.5, 2000, 0.5, 0.3), (1.0, 5, 1.0, 0.05)])
def test_the_filters_are_those_of_transformers(options):
    torch, warpers = import_peer("torch"), import_peer("transformers.generation.logits_process")
    logits = scores = torch.from_numpy(noise((16, 5000)))
    kinds = "Temperature", "TopK", "TopP", "MinP"
    for kind, value in zip(kinds, options):
        scores = getattr(warpers, f"{kind}LogitsWarper")(value)(None, scores.double())
    found = pl.sampling_probabilities(logits, **dict(zip(("temperature", "top_k", "top_p", "min_p"), options)))
    torch.testing.assert_close(found.double(), scores.softmax(-1), rtol=1e-5, atol=0)


def test_logits_that_autograd_tracks_give_the_same_tokens():
    logits = import_peer("torch").from_numpy(LOGITS)
    for seed in range(2):
        tracked = pl.sample(logits.clone().requires_grad_() * 1, seed=seed, impl="ref")
        assert tracked.tolist() == pl.sample(logits, seed=seed, impl="ref").tolist()


@pytest.mark.engines("cuda")
def test_a_captured_draw_follows_its_offset_and_never_waits(engine):
    torch = import_peer("torch")
    logits, offset = torch.randn(8, 2, 50000, device="cuda")[:, -1], torch.zeros(1, dtype=torch.int64, device="cuda")
    options = {"seed": 4, "top_k": 100, "top_p": torch.full((8,), 0.9, device="cuda")}
    expected = [pl.sample(logits, offset=offset + step, **options).tolist() for step in range(3)]
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):  # a wait would end the capture with an error
        drawn = pl.sample(logits, offset=offset, **options)
        offset += 1
    for tokens in expected:
        graph.replay()
        assert drawn.tolist() == tokens
    assert expected[0] != expected[1]
