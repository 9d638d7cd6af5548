"""Direct logit attribution: split a logit difference among the parts that wrote into the residual stream.

It runs on the fast path, where the read-out keeps what each head takes from each span. The rest is noted by hooks on
the model's own modules, on the deciding rows alone. The difference's direction is then carried back through the norms,
whose scales are held fixed, and through each output projection. Nothing here knows an architecture: one whose parts do
not add up on a few random prompts, in float32, is refused.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, NamedTuple

import torch
from einops import einsum
from jaxtyping import Float
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from attnshare.engine.branch import Branch
from attnshare.engine.forward import current
from attnshare.errors import AttnshareError
from attnshare.reading import Attribution

Rows = Float[Tensor, "row width"]
FEED_FORWARD_NAMES = ("mlp", "feed_forward", "block_sparse_moe", "ffn")
LARGE = 1e3  # on an input of this size, a norm's epsilon does not count
# The error that rounding explains: a fixed amount, and a part of the sum of the parts' sizes.
TOLERANCES = {torch.float32: (1e-3, 0.0), torch.float16: (0.05, 0.002), torch.bfloat16: (0.25, 0.01)}


class Call(NamedTuple):
    """What one module was given and gave, on the deciding rows."""

    module: Any
    given: Rows
    gave: Rows


@dataclass
class _Calls:
    """The calls within one layer, or those outside all layers."""

    norms: list[Call] = field(default_factory=list)
    projection: Call | None = None  # of the heads' outputs, or of the last state onto the vocabulary
    feed_forward: Call | None = None


class Attributor:
    def __init__(self, model: Any, name: str, n_layers: int, checked_in: torch.dtype | None = None) -> None:
        """With `checked_in`, every result is held to the true difference, within the rounding of that dtype."""
        self.model, self.name, self.checked_in = model, name, checked_in
        if any(parameter.is_meta for parameter in model.parameters()):
            raise self.refusal("some of its weights are offloaded. Load it without --device-map")
        stacks = [
            one for one in model.get_decoder().modules() if isinstance(one, nn.ModuleList) and len(one) == n_layers
        ]
        if not stacks:
            raise self.refusal("some of its layers have no attention")
        self.blocks = stacks[0]
        self.config = model.config.get_text_config()
        self._affine_map = cache(_affine_map)
        self._start_pass()

    def refusal(self, reason: str) -> AttnshareError:
        return AttnshareError(
            f"The logits of {self.name} ({type(self.model).__name__}) cannot be attributed: {reason}."
        )

    def _start_pass(self) -> None:
        self.by_layer = [_Calls() for _ in self.blocks]
        self.outside = _Calls()
        self.embedding = torch.empty(0)

    @contextmanager
    def watching(self) -> Iterator[None]:
        with ExitStack() as hooks:
            hooks.enter_context(self.blocks[0].register_forward_pre_hook(self._note_embedding, with_kwargs=True))
            for layer, block in enumerate(self.blocks):
                for name, child in block.named_children():
                    if _is_norm(child) or name in FEED_FORWARD_NAMES:
                        hooks.enter_context(child.register_forward_hook(partial(self._note_in_layer, layer)))
                for module in filter(_is_linear, block.modules()):
                    hooks.enter_context(module.register_forward_hook(partial(self._note_projection, layer)))
            in_layers = set(self.blocks.modules())
            for module in self.model.modules():
                if module not in in_layers and (_is_norm(module) or module is self.model.get_output_embeddings()):
                    hooks.enter_context(module.register_forward_hook(self._note_outside))
            yield

    def _note_embedding(self, _: Any, given: Any, by_name: Any) -> None:
        self._start_pass()
        self.embedding = _deciding_rows(given[0] if given else by_name["hidden_states"])

    def _note_in_layer(self, layer: int, module: Any, given: Any, gave: Any) -> None:
        if _is_norm(module):
            self.by_layer[layer].norms.append(_call(module, given, gave))
        else:
            self.by_layer[layer].feed_forward = _call(module, given, gave)

    def _note_projection(self, layer: int, module: Any, given: Any, gave: Any) -> None:
        if current.get().layers_done > layer and self.by_layer[layer].projection is None:  # the first after attention
            self.by_layer[layer].projection = _call(module, given, gave)

    def _note_outside(self, module: Any, given: Any, gave: Any) -> None:
        if _is_norm(module):
            self.outside.norms.append(_call(module, given, gave))
        else:
            self.outside.projection = _call(module, given, gave)

    def finish_pass(self, branches: Sequence[Branch], logits: Float[Tensor, "row vocab"]) -> None:
        """Write an Attribution on each branch, whose one row of the pass has these logits."""
        head = self.outside.projection
        if head is None or any(not calls.projection or not calls.feed_forward for calls in self.by_layer):
            raise self.refusal("its layers are not attention and then a feed-forward block")
        rows = torch.arange(len(branches))
        wanted = torch.tensor([branch.answer[0] for branch in branches])
        likeliest = head.gave.topk(2).indices
        others = torch.where(likeliest[:, 0] == wanted, likeliest[:, 1], likeliest[:, 0])
        for row, branch in enumerate(branches):
            if branch.prompt.reads.against is not None:
                others[row] = branch.prompt.reads.against

        scale = self._logit_multiplier(logits.float().cpu(), head.gave)
        truth = scale * (head.gave[rows, wanted] - head.gave[rows, others])
        direction = scale[:, None] * (_on_cpu(head.module.weight[wanted]) - _on_cpu(head.module.weight[others]))
        bias = torch.zeros(len(rows))
        if head.module.bias is not None:
            bias += scale * _on_cpu(head.module.bias[wanted] - head.module.bias[others])
        direction, of_norm = self._before_norm(direction, self.outside.norms[-1:])
        bias += of_norm

        embedding = _dot(direction, self.embedding)
        direction = direction * (getattr(self.config, "residual_multiplier", None) or 1)
        by_head, mlp, biases = zip(*(self._of_layer(calls, direction) for calls in self.by_layer), strict=True)
        for row, branch in enumerate(branches):
            heads = [
                einsum(_on_cpu(taken), directions[row].view(len(taken), -1), "head span dim, head dim -> head span")
                for taken, directions in zip(branch.taken, by_head, strict=True)
            ]
            parts = Attribution(
                heads=torch.stack(heads).numpy(),
                mlp=torch.stack(mlp)[:, row].numpy(),
                bias=torch.stack([*biases, bias])[:, row].numpy(),
                embedding=float(embedding[row]),
                against=int(others[row]),
            )
            if self.checked_in:
                self._require_sum(parts, float(truth[row]), self.checked_in)
            branch.attribution, branch.taken = parts, []

    def _logit_multiplier(self, logits: Tensor, unscaled: Tensor) -> Tensor:
        """Find the constant by which some models multiply their logits. A soft cap after it is left out."""
        if cap := getattr(self.config, "final_logit_softcapping", None):
            is_clear = logits.abs() < 0.9 * cap  # nearer the cap, rounding hides what a logit was before it
            logits = torch.where(is_clear, cap * torch.atanh(logits / cap), 0)
            unscaled = unscaled * is_clear
        return _ratio(logits, unscaled)

    def _of_layer(self, calls: _Calls, direction: Rows) -> tuple[Rows, Tensor, Tensor]:
        """Give the direction among the heads' outputs, the feed-forward block's part, and the attention's biases."""
        projection, feed_forward = calls.projection, calls.feed_forward
        assert projection and feed_forward
        written = next((norm for norm in calls.norms if torch.equal(norm.given, feed_forward.gave)), feed_forward)
        after_attention = [norm for norm in calls.norms if torch.equal(norm.given, projection.gave)]
        before_norm, bias = self._before_norm(direction, after_attention)
        module = projection.module
        if not module.weight.is_floating_point():
            raise self.refusal("its weights are quantized")
        if module.bias is not None:
            bias = bias + before_norm @ _on_cpu(module.bias)
        weight = module.weight.T if isinstance(module, Conv1D) else module.weight
        return _on_cpu(before_norm.to(weight.device) @ weight.float()), _dot(direction, written.gave), bias

    def _before_norm(self, direction: Rows, norms: Sequence[Call]) -> tuple[Rows, Tensor]:
        """Carry a direction back through a norm, if there is one. Also give the part of the norm's bias."""
        if not norms:
            return direction, torch.zeros(len(direction))
        norm = norms[0]
        gain, bias, centres = self._affine_map(norm.module, direction.shape[1], self.model.dtype, self.model.device)

        def centred(rows: Rows) -> Rows:
            return rows - rows.mean(-1, keepdim=True) if centres else rows

        scale = _ratio(norm.gave - bias, gain * centred(norm.given))
        return centred(direction * gain) * scale[:, None], direction @ bias

    def _require_sum(self, parts: Attribution, truth: float, dtype: torch.dtype) -> None:
        fixed, relative = TOLERANCES.get(dtype, TOLERANCES[torch.float32])
        values = parts.values
        if not abs(values.sum() - truth) <= fixed + relative * abs(values).sum():
            raise self.refusal(f"its parts add up to {values.sum():.4f}, and the true difference is {truth:.4f}")


def _affine_map(norm: nn.Module, width: int, dtype: torch.dtype, device: torch.device) -> tuple[Tensor, Tensor, bool]:
    """Find a norm's gain and bias, and whether it takes off the mean, from what it makes of three inputs."""
    signs = 1 - 2.0 * (torch.arange(width) % 2)
    inputs = torch.stack([0 * signs, LARGE * signs, LARGE * signs.abs()])
    device = next((parameter.device for parameter in norm.parameters()), device)
    bias, alternating, constant = _on_cpu(norm.forward(inputs.to(device, dtype)))
    gain = (alternating - bias) * signs
    return gain, bias, bool((constant - bias).abs().sum() < gain.abs().sum() / 2)


def _is_norm(module: nn.Module) -> bool:
    return "Norm" in type(module).__name__


def _is_linear(module: nn.Module) -> bool:
    return isinstance(module, nn.Linear | Conv1D)


def _call(module: nn.Module, given: Any, gave: Any) -> Call:
    return Call(module, _deciding_rows(given[0]), _deciding_rows(gave[0] if isinstance(gave, tuple) else gave))


def _deciding_rows(states: Tensor) -> Rows:
    state = current.get()
    rows = states.reshape(-1, states.shape[-1])
    return _on_cpu(rows[state.logit_rows.to(rows.device)] if len(rows) == state.width else rows.clone())


def _on_cpu(tensor: Tensor) -> Tensor:
    return tensor.detach().float().cpu()


def _dot(one: Rows, other: Rows) -> Tensor:
    return (one * other).sum(-1)


def _ratio(scaled: Rows, plain: Rows) -> Tensor:
    """Give the factor by which each row of `scaled` exceeds that of `plain`."""
    return _dot(scaled, plain) / _dot(plain, plain)
