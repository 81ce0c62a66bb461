"""Our sampler inside transformers' `generate`."""

from unittest import mock

import pytest
import torch
from scipy import stats

import primlet.torch as pt
from tests.patching.models import VOCABULARY, prompt, tiny, transformers, twins

pytestmark = pytest.mark.engines("cpu", "cuda")


@pytest.fixture
def models(device):
    return twins(tiny("llama", device).eval())


def sampled(model, seed=0, **options):
    torch.manual_seed(seed)
    return model.generate(**prompt(model.device), **{"do_sample": True, "max_new_tokens": 6} | options)


@pytest.fixture
def without_torchs_draw():
    with mock.patch.object(torch, "multinomial", side_effect=AssertionError("transformers drew the token")):
        yield


@pytest.mark.parametrize(
    "options",
    [{}, {"temperature": 0.7, "top_k": 30, "top_p": 0.8, "min_p": 0.2}, {"top_k": 0, "min_new_tokens": 1}],
    ids=["defaults", "every filter", "a least length"],
)
def test_the_distribution_is_transformers(models, options):
    ours, theirs = models
    options |= {"max_new_tokens": 1}
    scores = sampled(theirs, output_scores=True, return_dict_in_generate=True, **options).scores[0]
    with mock.patch.object(torch, "multinomial", side_effect=AssertionError("transformers drew the token")):
        tokens = sampled(ours, num_return_sequences=1500, **options)[:, -1].view(2, -1)
    for row, probabilities in zip(tokens.cpu(), scores.double().softmax(-1).cpu()):
        counts, is_kept = row.bincount(minlength=VOCABULARY), probabilities > 0
        assert not counts[~is_kept].any()
        assert stats.chisquare(counts[is_kept], len(row) * probabilities[is_kept]).pvalue > 1e-4


@pytest.mark.usefixtures("without_torchs_draw")
def test_it_follows_torchs_seed_and_draws_anew_at_each_step(models):
    ours = models[0]
    assert torch.equal(sampled(ours, seed=1), sampled(ours, seed=1))
    assert not torch.equal(sampled(ours, seed=1), sampled(ours, seed=2))
    ours.lm_head.weight.data.zero_()
    assert len(sampled(ours, min_new_tokens=6)[0, -6:].unique()) > 3


@pytest.mark.usefixtures("without_torchs_draw")
@pytest.mark.parametrize("narrow", [{"top_k": 1}, {"top_p": 0.0}, {"min_p": 1.0}, {"temperature": 1e-6}], ids=str)
def test_the_narrowest_filters_give_the_greedy_text(models, narrow):
    greedy = sampled(models[1], do_sample=False)
    assert torch.equal(sampled(models[0], cache_implementation="static", disable_compile=True, **narrow), greedy)


@pytest.mark.usefixtures("without_torchs_draw")
def test_a_streamer_and_the_callers_settings_are_kept(models):
    settings, streamer = transformers.GenerationConfig(do_sample=True, top_k=500, max_new_tokens=3), mock.Mock()
    tokens = models[0].generate(**prompt(models[0].device), generation_config=settings, streamer=streamer)
    assert torch.equal(streamer.put.call_args.args[0], tokens[:, -1].cpu())
    assert settings.to_dict() == transformers.GenerationConfig(do_sample=True, top_k=500, max_new_tokens=3).to_dict()


@pytest.mark.full
def test_the_steps_of_a_static_cache_are_compiled(models):
    compiling = transformers.CompileConfig(fullgraph=True, backend="aot_eager", mode=None)
    compiling._compile_all_devices = True
    greedy = sampled(models[1], do_sample=False)
    assert torch.equal(sampled(models[0], cache_implementation="static", compile_config=compiling, top_k=1), greedy)


def own_loop(model, input_ids, logits_processor, **_):
    return torch.multinomial(logits_processor(input_ids, model(input_ids).logits[:, -1]).softmax(-1), 2)


@pytest.mark.parametrize(
    "options",
    [
        {"typical_p": 0.5},
        {"repetition_penalty": 1.5},
        {"renormalize_logits": True},
        {"num_beams": 2},
        {"output_scores": True},
        {"logits_processor": [lambda tokens, scores: -scores]},
        {"custom_generate": own_loop},
    ],
    ids=lambda options: next(iter(options)),
)
def test_a_setting_that_we_lack_takes_transformers_path(models, options):
    assert torch.equal(*(sampled(model, **options) for model in models))


def test_the_report_names_a_default_that_keeps_transformers_path():
    model = tiny("llama")
    assert "but not while" not in str(pt.patch(model))
    model.generation_config.repetition_penalty = 1.1
    assert "but not while its generation_config sets repetition_penalty" in str(pt.patch(model))


def test_an_assistant_takes_transformers_path(models, device):
    def assisted(model):
        torch.manual_seed(0)
        tokens = prompt(device)["input_ids"][1:]
        return model.generate(tokens, assistant_model=model, do_sample=True, max_new_tokens=4)

    assert torch.equal(*map(assisted, models))


def test_unpatch_brings_back_transformers_draws(models):
    assert not torch.equal(*map(sampled, models))
    pt.unpatch(models[0])
    assert torch.equal(*map(sampled, models))


def test_nan_logits_are_an_error_as_in_transformers():
    model = twins(tiny("llama").eval())[0]
    model.lm_head.weight.data[5] = torch.nan
    with pytest.raises(RuntimeError, match="holds NaN"):
        sampled(model)
