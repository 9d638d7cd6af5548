"""Choose the keys and values that a cache policy drops from a context. The three published policies are kvpress's.

The context is prefilled exactly, and no policy sees the question. Each key-value head then keeps the tokens that score
highest among those that it holds. It holds neither masked tokens, nor those that have left its sliding window.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from scipy.ndimage import uniform_filter1d
from torch import Tensor
from torch.nn.functional import normalize

from attnshare.cache_policy import BLOCK, FIRST_TOKENS, HEADS, LAST_TOKENS, RANDOM_HEADS, CachePolicy
from attnshare.engine import traits
from attnshare.engine.hook_points import KEYS, PATTERN
from attnshare.errors import AttnshareError
from attnshare.prompt import Changes, Eviction, Ids, Prompt, Span, indices, overlap
from attnshare.reading import Read
from attnshare.share import Head, ranked

OBSERVED_TOKENS, POOLED_TOKENS = 64, 5  # SnapKV's

Scores = Float[np.ndarray, "layer kv_head token"]


class Context(NamedTuple):
    ids: Ids  # with the token that follows it
    masked: Span


class Evictions:
    """Makes the evictions of one model. It scores each context once for each method."""

    def __init__(self, config: Any, layers: Sequence[int]) -> None:
        self.layers = layers
        self.kv_heads = traits.kv_heads(config)
        self.windows = [traits.window_of_layer(config, layer) for layer in layers]
        self._scores: dict[tuple[Context, str], Scores] = {}
        self._made: dict[tuple[Context, CachePolicy], Eviction] = {}

    def of(self, prompts: Sequence[Prompt], policy: CachePolicy, read: Read) -> list[Eviction]:
        contexts = [Context(one.ids[: (one.changes.context_end or 0) + 1], one.masked) for one in prompts]
        new = [context for context in dict.fromkeys(contexts) if (context, policy) not in self._made]
        if policy.method in ("snapkv", "keydiff"):
            unscored = [context for context in new if (context, policy.method) not in self._scores]
            scoring = [self._scoring(context, policy.method) for context in unscored]
            if scoring:
                read([prompt for prompt, _ in scoring])
            self._scores |= {(one, policy.method): scores for one, (_, scores) in zip(unscored, scoring, strict=True)}
        self._made |= {(context, policy): self._eviction(context, policy) for context in new}
        return [self._made[context, policy] for context in contexts]

    def _held(self, context: Context) -> list[np.ndarray]:
        """List, for each layer, the tokens of a context that are in its cache."""
        n_tokens = len(context.ids) - 1
        visible = np.setdiff1d(np.arange(n_tokens), indices(context.masked), assume_unique=True)
        return [visible if window is None else visible[visible > n_tokens - window] for window in self.windows]

    def _scoring(self, context: Context, method: str) -> tuple[Prompt, Scores]:
        """Make the prompt whose hooks score a context's tokens, and the array that they fill."""
        n_tokens, held = len(context.ids) - 1, self._held(context)
        scores = np.zeros((len(self.layers), self.kv_heads, n_tokens), dtype=np.float32)
        observed = max(held, key=len)[-OBSERVED_TOKENS:]

        def add_attention(index: int, pattern: Float[Tensor, "head row key"], rows: range) -> None:
            weights = torch.from_numpy(np.isin(rows, observed)).to(pattern)
            summed = (weights @ pattern)[:, :n_tokens].unflatten(0, (self.kv_heads, -1)).mean(1)
            scores[index, :, : summed.shape[1]] += summed.cpu().numpy()

        def note_keys(index: int, keys: Float[Tensor, "key kv_head dim"], _: range) -> None:
            directions = normalize(keys[held[index]], dim=-1)
            cosines = (directions * normalize(directions.mean(0), dim=-1)).sum(-1)
            scores[index][:, held[index]] = -cosines.T.cpu().numpy()

        point, hook = (PATTERN, add_attention) if method == "snapkv" else (KEYS, note_keys)
        hooks = tuple((point.format(layer), partial(hook, index)) for index, layer in enumerate(self.layers))
        start = int(observed.min(initial=n_tokens)) if method == "snapkv" else n_tokens
        masked = tuple(overlap(part, range(n_tokens)) for part in context.masked)
        return Prompt("A context", context.ids, masked=masked, changes=Changes(start, hooks=hooks)), scores

    def _eviction(self, context: Context, policy: CachePolicy) -> Eviction:
        held = self._held(context)
        is_dropped = np.zeros((len(self.layers), self.kv_heads, len(context.ids) - 1), dtype=bool)
        if policy.method in (HEADS, RANDOM_HEADS):
            middles = [
                tokens[(tokens >= FIRST_TOKENS) & (tokens < is_dropped.shape[2] - LAST_TOKENS)] for tokens in held
            ]
            for index, head in self._cut_heads(policy, list(map(len, held)), list(map(len, middles))):
                is_dropped[index, head, middles[index]] = True
        else:
            for index, tokens in enumerate(held):
                scores = self._scores_of_held(context, policy.method, index, tokens)
                dropped = np.argsort(scores, axis=1, kind="stable")[:, : len(tokens) - int(len(tokens) * policy.kept)]
                np.put_along_axis(is_dropped[index], tokens[dropped], True, axis=1)
        n_held = self.kv_heads * sum(map(len, held))
        return Eviction(is_dropped, 1 - int(is_dropped.sum()) / max(n_held, 1))

    def _scores_of_held(self, context: Context, method: str, index: int, tokens: np.ndarray) -> np.ndarray:
        """Score the tokens that one layer holds, as [kv_head, token]. Of equal scores, the later token is kept."""
        if method == "streaming":
            return np.tile(np.where(tokens < FIRST_TOKENS, FIRST_TOKENS - tokens, 0), (self.kv_heads, 1))
        scores = self._scores[context, method][index][:, tokens]
        if method == "snapkv":
            earlier = scores[:, :-OBSERVED_TOKENS]
            earlier[:] = uniform_filter1d(earlier.astype(float), POOLED_TOKENS, axis=1, mode="constant")
            scores[:, -OBSERVED_TOKENS:] = np.inf
        return scores

    def _cut_heads(self, policy: CachePolicy, n_held: Sequence[int], n_middle: Sequence[int]) -> list[Head]:
        """List the heads that lose the middle of the context, by their layer's index. The best stay whole, as fit."""
        if policy.method == HEADS:
            scores = by_kv_head(np.array(policy.head_scores), self.kv_heads)
        else:
            scores = np.random.default_rng([policy.seed, 8]).random((len(self.layers), self.kv_heads))
        best_first = [divmod(place, self.kv_heads) for place in ranked(scores.ravel()).tolist()]
        spare = self.kv_heads * (policy.kept * sum(n_held) - sum(n_held) + sum(n_middle))
        n_whole = int(np.searchsorted(np.cumsum([n_middle[index] for index, _ in best_first]), spare + 1e-6, "right"))
        return best_first[n_whole:]


def by_kv_head(scores: Float[np.ndarray, "layer head"], kv_heads: int) -> Float[np.ndarray, "layer kv_head"]:
    """Give each key-value head the root mean square of the scores of the query heads that it serves."""
    return np.asarray(np.sqrt((scores.reshape(len(scores), kv_heads, -1) ** 2).mean(axis=2)))


def require_compressible(name: str, config: Any, policy: CachePolicy) -> None:
    """Refuse a policy that a model cannot take, as far as its config tells."""
    text = config.get_text_config()
    settings = text.to_dict()
    width = settings.get("head_dim") or text.hidden_size // traits.n_heads(config)
    reasons = {
        "it is an encoder-decoder": config.is_encoder_decoder,
        "it caches one latent vector for a token, and no keys and values for each head": settings.get("kv_lora_rank"),
        "some of its layers share one cache": settings.get("num_kv_shared_layers"),
        "its layers differ in the heads that they cache": settings.get("global_head_dim")
        or settings.get("per_layer_config"),
        f"that rounds blocks of {BLOCK} numbers, and its heads have {width}": policy.method in ("q8_0", "q4_0")
        and width % BLOCK,
    }
    for reason, applies in reasons.items():
        if applies:
            raise AttnshareError(f"{name} cannot take the cache policy {policy.name}: {reason}.")
