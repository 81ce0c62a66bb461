"""Our sampler in transformers' `generate`.

Its loop stays. Our last logits processor takes the place of the filters and the draw, and leaves one token standing,
which the loop then picks greedily. The public hook, `custom_generate`, would lose streamers and stop strings.
"""

from __future__ import annotations

import inspect
import sys
from typing import Any

import torch
from torch import Tensor, nn

from primlet.primitives.functions.sampling import sample, sampling_probabilities
from primlet.torch.patching.overrides import Override, has_foreign, why_not_served
from primlet.torch.patching.probes import Declined, noise

_FILTERS = {
    "TemperatureLogitsWarper": "temperature",
    "TopKLogitsWarper": "top_k",
    "TopPLogitsWarper": "top_p",
    "MinPLogitsWarper": "min_p",
}
"""In our sampler's order. Each keeps its value under the name of our option."""
_LENGTH_LIMITS = "MinLengthLogitsProcessor", "MinNewTokensLengthLogitsProcessor"
"""They only hide the end of the text, and run before our sampler. Any other processor keeps transformers' path."""
_OTHERS = {"repetition_penalty": 1, "no_repeat_ngram_size": 0, "typical_p": 1, "num_beams": 1, "suppress_tokens": []}
"""With their neutral values, the settings that published models often have and that our sampler lacks."""
_PROBE = {"temperature": 0.7, "top_k": 20, "top_p": 0.9, "min_p": 0.1}
_USUAL_LOOP = "_primlet_has_usual_loop"


def _generation() -> Any:
    """A model that has `generate` has imported it."""
    return sys.modules.get("transformers.generation")


def can_generate(module: nn.Module) -> bool:
    return "transformers.generation.utils" in sys.modules and isinstance(module, _generation().GenerationMixin)


class LoopCheck(Override):
    """`generate` says here which loop it will run. It has already copied the settings, so a mark lasts for one call."""

    name = "_validate_generation_mode"

    def run(self, module: nn.Module, /, mode: Any, settings: Any, options: Any) -> Any:
        # A custom loop is given none of the usual options.
        if mode == _generation().GenerationMode.SAMPLE and "synced_gpus" in options:
            setattr(settings, _USUAL_LOOP, True)
        return self.own(module, mode, settings, options)


class Sampling(Override):
    name = "_get_logits_processor"
    description = "sample, for temperature, top_k, top_p and min_p"

    def __init__(self, module: nn.Module) -> None:
        super().__init__(module)
        usual = _generation().GenerationMixin
        if has_foreign(module, self.name) or any(
            getattr(type(module), name, None) is not getattr(usual, name, ...) for name in ("_sample", LoopCheck.name)
        ):
            raise Declined("it has a sampling loop of its own")
        if len(inspect.signature(getattr(usual, LoopCheck.name)).parameters) != 4:
            raise Declined("this release of transformers chooses its loop in a way that we do not know")
        logits = noise(6, 40, seed=0) * torch.linspace(0.2, 3, 6, dtype=torch.float32)[:, None]
        filters = [getattr(_generation(), name)(_PROBE[option]) for name, option in _FILTERS.items()]
        theirs = _generation().LogitsProcessorList(filters)(None, logits).softmax(-1)
        if not torch.allclose(sampling_probabilities(logits, **_options_of(filters)), theirs, rtol=1e-4, atol=0):
            raise Declined("transformers' filters do not give our probabilities")
        defaults = getattr(module, "generation_config", None)
        if others := [
            name for name, neutral in _OTHERS.items() if getattr(defaults, name, None) not in (None, neutral)
        ]:
            self.description += f", but not while its generation_config sets {' and '.join(others)}"

    def run(self, module: nn.Module, /, *arguments: Any, **keywords: Any) -> Any:
        processors = self.own(module, *arguments, **keywords)
        settings = arguments[0] if arguments else keywords["generation_config"]
        if not vars(settings).pop(_USUAL_LOOP, False) or settings.output_scores or not settings.do_sample:
            return processors
        options = _options_of(processors)
        others = processors[: len(processors) - len(options)]
        length_limits = [getattr(_generation(), name) for name in _LENGTH_LIMITS]
        if any(type(each) not in length_limits for each in others):
            return processors
        if why_not_served(torch.device(keywords.get("device") or "cpu")):
            return processors
        settings.do_sample = False
        return type(processors)([*others, _Draw(options)])


def _options_of(processors: list[Any]) -> dict[str, Any]:
    """Of the filters at the end of the list, as far as they are transformers' own and in our order."""
    options, rest = {}, list(processors)
    for name, option in reversed(_FILTERS.items()):
        if rest and type(rest[-1]) is getattr(_generation(), name):
            last = vars(rest.pop())
            if last.get("min_tokens_to_keep", 1) != 1 or last.get("filter_value", -torch.inf) != -torch.inf:
                break
            options[option] = last[option]
    return options


class _Draw:
    def __init__(self, options: dict[str, Any]) -> None:
        self._options = options

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        seed = torch.randint(2**62, [1], device=scores.device)  # so that `torch.manual_seed` decides
        tokens = sample(scores, seed=seed, **self._options)
        torch._assert_async((tokens >= 0).all(), "a row of logits holds NaN, or has no token that could be drawn")
        return torch.full_like(scores, -torch.inf).scatter_(-1, tokens.clamp(min=0)[:, None], 0.0)
