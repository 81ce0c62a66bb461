"""What people do with a model keeps working once it is patched."""

import copy
import gc
import inspect
import io
import sys
import weakref

import pytest
import torch
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

import primlet.torch as pt
from tests.patching.models import Operators, assert_same, batch, step, tiny, transformers, twins
from tests.support.optional import import_peer
from tests.torch_ops.conftest import alone, compiled  # noqa: F401

pytestmark = pytest.mark.engines("cpu", "cuda")

KERNELS = {"rms_norm", "gated", "linear_cross_entropy"}


@pytest.fixture
def models(device):
    return twins(tiny("llama", device, tie_word_embeddings=True))


def operators_of(model, device):
    with Operators() as ran:
        model(**batch(device))
    return ran.ours


def test_only_that_one_model_changes_and_unpatch_restores_it(device):
    model = tiny("llama", device)
    classes = {base for module in model.modules() for base in type(module).__mro__}

    def snapshot(owners):
        return [dict(vars(each)) for each in owners]

    shared = [*classes, *(sys.modules[each.__module__] for each in classes), torch.nn.functional]
    model.loss_function  # noqa: B018  It imports lazily.
    before, modules, state = snapshot(shared), snapshot(model.modules()), model.state_dict(keep_vars=True)
    assert pt.patch(model) == pt.patch(model)
    assert snapshot(shared) == before
    assert [(key, id(each)) for key, each in model.state_dict(keep_vars=True).items()] == [
        (key, id(each)) for key, each in state.items()
    ]
    assert inspect.signature(model.forward) == inspect.signature(tiny("llama").forward)
    assert operators_of(model, device) == KERNELS
    pt.unpatch(model)
    assert snapshot(model.modules()) == modules


def test_the_report_joins_the_layers():
    lines = [" ".join(line.split()) for line in str(pt.patch(tiny("llama", num_hidden_layers=3))).splitlines()]
    assert lines[0] == "replaced: 13"
    assert "model.layers.*.mlp (3) LlamaMLP gated, silu" in lines
    assert lines[-2:] == [
        "left: 3",
        "model.layers.*.self_attn (3) LlamaAttention torch's fused attention is quicker than a stored softmax",
    ]


def pickled(model):
    torch.save(model, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, pickled])
def test_a_copy_is_patched_and_has_its_own_parameters(models, device, duplicate):
    ours = duplicate(models[0])
    for parameter in models[0].parameters():
        parameter.data.zero_()
    pt.unpatch(models[0])
    assert operators_of(ours, device) == KERNELS
    assert_same(step(ours, batch(device)), step(models[1], batch(device)))


def test_a_replica_for_data_parallel_uses_its_own_parameters(models, device):
    norm = models[0].model.norm
    replica, x = norm._replicate_for_data_parallel(), torch.ones(2, 32, device=device)
    replica.weight = 2 * norm.weight
    assert_same([replica(x)], [2 * norm(x)])


def test_it_is_saved_as_the_unchanged_model(models, device, tmp_path):
    models[0].save_pretrained(tmp_path)
    loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path).to(device).train()
    assert_same(step(loaded, batch(device)), step(models[1], batch(device)))


def test_a_loaded_model_stays_patched_when_its_mode_changes(tmp_path):
    """transformers then chooses its own kernels again, which resets the norms."""
    tiny("llama").save_pretrained(tmp_path)
    pt.patch(model := transformers.AutoModelForCausalLM.from_pretrained(tmp_path))
    assert operators_of(model.train(), "cpu") == KERNELS
    assert operators_of(copy.deepcopy(model).eval(), "cpu") == {"rms_norm", "gated", "cross_entropy"}


def test_deleting_it_frees_it_without_the_collector(device):
    model = twins(tiny("llama", device))[0]
    step(model, batch(device))
    references = [weakref.ref(each) for each in model.parameters()]
    gc.disable()
    try:
        del model
        assert not any(each() is not None for each in references)
    finally:
        gc.enable()


def test_a_model_on_the_meta_device_is_patched_before_it_is_loaded(models, device):
    model = copy.deepcopy(models[1]).to("meta")
    pt.patch(model)
    model.to_empty(device=device).load_state_dict(models[1].state_dict())
    assert operators_of(model, device) == KERNELS


@pytest.mark.parametrize("path", ["model.norm", "model.layers.0.mlp", "model.layers.0.mlp.act_fn", "lm_head"])
def test_a_hook_still_sees_and_changes_its_modules_result(models, device, path):
    def doubled(module, inputs, output):
        assert type(output) is torch.Tensor
        return 2 * output

    for model in models:
        model.get_submodule(path).register_forward_hook(doubled)
    assert_same(*(step(model, batch(device)) for model in models))


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_gradient_checkpointing(models, device, is_reentrant):
    models[0].gradient_checkpointing_enable({"use_reentrant": is_reentrant})
    assert_same(*(step(model, batch(device)) for model in models))


@pytest.mark.parametrize("targets", [["gate_proj", "up_proj", "down_proj"], ["lm_head"]], ids=["blocks", "head"])
@pytest.mark.parametrize("is_patched_first", [False, True])
def test_lora(device, is_patched_first, targets):
    peft = import_peer("peft")

    def adapted(model):
        torch.manual_seed(0)
        config = peft.LoraConfig(
            task_type="CAUSAL_LM", target_modules=targets, lora_dropout=0.3, init_lora_weights=False
        )
        return peft.get_peft_model(model, config)

    ours, theirs = twins(tiny("llama", device))
    ours, theirs = adapted(ours if is_patched_first else tiny("llama", device)), adapted(theirs)
    if not is_patched_first:
        pt.patch(ours)
    assert operators_of(ours, device) == (KERNELS if len(targets) > 1 else {"rms_norm", "gated", "cross_entropy"})
    assert_same(step(ours, batch(device)), step(theirs, batch(device)))
    assert_same(*([model.merge_and_unload()(**batch(device)).loss] for model in (ours, theirs)))


def test_accelerates_mixed_precision_wraps_and_unwraps_it(models, device):
    accelerate = import_peer("accelerate")
    try:
        accelerator = accelerate.Accelerator(mixed_precision="bf16", cpu=device.type == "cpu")
        model = accelerator.prepare(models[0])
        with Operators() as ran:
            model(**batch(device))
        assert (ran.ours, ran.made_logits) == (KERNELS, False)
        model = accelerator.unwrap_model(model, keep_fp32_wrapper=False)
    finally:
        accelerate.state.AcceleratorState._reset_state(reset_partial_state=True)
    assert_same(step(model, batch(device)), step(models[1], batch(device)))
    pt.unpatch(model)
    assert not operators_of(model, device)


@pytest.mark.usefixtures("alone")
@pytest.mark.parametrize("finds_unused", [False, True])
def test_distributed_data_parallel(models, device, finds_unused):
    wrapped = DistributedDataParallel(models[0], find_unused_parameters=finds_unused)
    for _ in range(2):
        assert_same(step(wrapped, batch(device)), step(models[1], batch(device)))
    with Operators() as ran:
        step(wrapped, batch(device))
    assert not ran.made_logits
    assert_same(*(step(each, batch(device), lambda out: out.loss + out.logits.var()) for each in (wrapped, models[1])))


@pytest.mark.usefixtures("alone")
@pytest.mark.parametrize("shards_head", [False, True])
def test_fully_sharded(device, shards_head):
    ours, theirs = twins(tiny("llama", device))
    mesh = torch.distributed.init_device_mesh(device.type, (1,))
    for module in *ours.model.layers, *[ours.lm_head] * shards_head, ours:
        fully_shard(module, mesh=mesh)
    if shards_head:  # again, now that the parameters are DTensors
        assert len(pt.patch(ours).left) == 1
    loss, gradients = step(ours, batch(device))
    assert_same([loss, gradients.full_tensor()], step(theirs, batch(device)))
    assert ("cross_entropy" if shards_head else "linear_cross_entropy") in operators_of(ours, device)


def test_compiled_layers_keep_our_loss(models, device, compiled):  # noqa: F811
    mlp = models[0].model.layers[0].mlp
    mlp.forward = compiled(mlp.forward, backend="eager")
    assert_same(*(step(model, batch(device)) for model in models))
    assert models[0](**batch(device)).logits._value is None


@pytest.mark.full
@pytest.mark.parametrize("path", ["model.layers.0.mlp.up_proj", "model.norm", "lm_head"])
def test_it_compiles_with_a_break_in_the_graph(models, device, compiled, path):  # noqa: F811
    models[0].get_submodule(path).register_forward_hook(lambda *_: torch._dynamo.graph_break())
    assert_same(step(compiled(models[0], fullgraph=False), batch(device)), step(models[1], batch(device)))


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.full)])
def test_it_compiles_to_one_graph(models, device, compiled, backend):  # noqa: F811
    inputs = batch(device) | {"use_cache": False}
    assert_same(step(compiled(models[0], backend=backend), inputs), step(models[1], inputs))


def test_the_benchmark_runs_both_models(tmp_path, capsys):
    from benchmarks import models as benchmark

    tiny("llama").save_pretrained(tmp_path)
    benchmark.train(tmp_path, (2, 7), torch.device("cpu"), rounds=1)
    benchmark.generate(tmp_path, 2, torch.device("cpu"), rounds=1, new_tokens=2, **benchmark.SAMPLING)
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == ["unchanged", "primlet"] * 2
