"""The fast path: walk the prefix tree in packed passes, and then decode the waiting branches together."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from attnshare.engine import forward, memory, traits, tree
from attnshare.engine.attribution import Attributor
from attnshare.engine.branch import Branch
from attnshare.engine.cache import SPARE_SLOTS, Cache
from attnshare.engine.kernels import to_device
from attnshare.engine.linear import lean_linears
from attnshare.engine.plan import PassPlan
from attnshare.engine.sizes import Sizes
from attnshare.engine.stream import hooked_stream
from attnshare.engine.tree import Piece, Prefix
from attnshare.prompt import Ids

MOST_WAITING = 64  # branches that wait to be decoded together
FIRST_DECODED = 2**40  # decoded tokens are numbered after every token of the tree
CPU_LOGITS = 2**20  # so many logits stay in the processor's cache while they are summed
BITS_A_NAT = math.log2(math.e)
GPU_LOGIT_ROWS = 256  # so many rows of logits are copied to float32 at a time


@dataclass(frozen=True)
class Prefill:
    """Prefixes that have been run, whose keys and values are kept for a later call."""

    prefixes: Sequence[Prefix]
    cache: Cache


class Sharing(NamedTuple):
    """Branches share tokens only if they agree in this, since it changes every key."""

    long_position: int | None  # each pass must contain this position to get longrope's long frequencies
    rounding: str | None


class FastPath:
    def __init__(self, model: Any, layers: tuple[int, ...], heads: int) -> None:
        self.model, self.layers, self.heads = model, layers, heads
        self.device = traits.input_device(model)
        self.rope_switch = traits.rope_switch(model.config)
        self.end_of_text = traits.end_of_text(model)
        self.token_bytes = 0  # of one token's keys and values; it is known after the first pass
        self.head_shapes: set[forward.HeadShape] = set()  # so are these
        self.sizes = self.sizes_for(None)
        self.tokens_run = 0
        self.keeps_prefill = False  # whether each call keeps its longest prefixes for the next call
        self.prefills: dict[Sharing, Prefill] = {}
        self.attributor: Attributor | None = None  # while there is one, every branch is attributed

    def sizes_for(self, free_bytes: int | None) -> Sizes:
        """Choose the sizes of passes for a GPU with so much free memory, or for a CPU if `free_bytes` is None."""
        width = self.model.get_input_embeddings().weight.shape[1]
        token_bytes = self.token_bytes + 16 * width * self.model.dtype.itemsize
        if free_bytes is None:
            return Sizes.for_cpu(token_bytes, width)
        return Sizes.for_gpu(2 * token_bytes, free_bytes)

    def fit_to_device(self) -> None:
        self.sizes = self.sizes_for(None if self.device.type == "cpu" else min(memory.free_bytes(self.model)))

    def run(self, branches: Sequence[Branch]) -> None:
        by_sharing: dict[Sharing, list[Branch]] = {}
        for branch in branches:
            is_long = self.rope_switch is not None and branch.tail.stop > self.rope_switch
            sharing = Sharing(self.rope_switch if is_long else None, branch.prompt.changes.rounding)
            by_sharing.setdefault(sharing, []).append(branch)
        with traits.using_attention(self.model, forward.ATTENTION_NAME), lean_linears(self.model):
            for sharing, alike in by_sharing.items():
                self._walk(alike, sharing)

    def _walk(self, branches: Sequence[Branch], sharing: Sharing) -> None:
        sizes = self.sizes
        prefill = self.prefills.pop(sharing, None)  # if this walk fails half way, its cache must not be used again
        # A rounded cache is compared with the one that is not, so one of each may be held.
        is_rounded = bool(sharing.rounding)
        self.prefills = {other: one for other, one in self.prefills.items() if bool(other.rounding) != is_rounded}
        known = prefill.prefixes if prefill else ()
        pieces, prefixes = tree.walk(branches, sizes.block_rows, known)
        cache = prefill.cache if prefill else Cache(capacity=0)
        longest_path = max(len(piece.path) for piece in pieces)
        room_for_tree = min(longest_path + sizes.pass_tokens, len(cache.numbers) + sum(map(len, pieces)))
        room_for_replies = sum(
            branch.prompt.decoding.most_tokens for branch in branches[:MOST_WAITING] if branch.decodes
        )
        cache.capacity = max(cache.capacity, room_for_tree + min(room_for_replies, SPARE_SLOTS))

        for_later = []
        if self.keeps_prefill:
            for_later = tree.worth_keeping([*prefixes, *known], sizes.waiting_bytes // max(self.token_bytes, 1))
        kept = np.unique(np.concatenate([np.empty(0, dtype=np.int64), *(s.numbers for s in (*for_later, *known))]))
        waiting: list[Piece] = []
        for packed in tree.passes(pieces, sizes):
            # The walk is depth first, so no later piece needs another token than these.
            needed = [packed[0].path[: -len(packed[0])], kept[kept < packed[0].numbers[0]]]
            while True:  # replies are decoded until enough of them have ended to make room for this pass
                cache.keep([*needed, *(piece.path for piece in waiting)])
                waiting_bytes = (len(cache.numbers) - max(map(len, needed))) * self.token_bytes
                if len(waiting) < MOST_WAITING and (not waiting or waiting_bytes <= sizes.waiting_bytes):
                    break
                waiting = self._decode(waiting, cache, sharing, until=len(waiting) // 2)
            waiting += self._pass(packed, cache, sharing)
            self.token_bytes = cache.token_bytes
        self._decode(waiting, cache, sharing, until=0)
        if self.keeps_prefill:
            cache.keep([prefix.numbers for prefix in for_later])
            self.prefills[sharing] = Prefill(for_later, cache)

    def _decode(self, waiting: list[Piece], cache: Cache, sharing: Sharing, until: int) -> list[Piece]:
        """Decode the branches of these pieces until so few are left. A pass takes a token of each, with its draft."""
        while len(waiting) > until:
            number = max(int(cache.numbers.max()) + 1, FIRST_DECODED)
            steps = []
            for piece in waiting:
                steps.append(self._next_step(piece, number, most_rows=self.sizes.logits // len(waiting)))
                number += len(steps[-1])
            going_on = self._pass(steps, cache, sharing)
            cache.drop(np.concatenate([step.path[len(_confirmed(step).path) :] for step in steps]))
            waiting = list(map(_confirmed, going_on))
        return waiting

    def _next_step(self, last: Piece, number: int, most_rows: int) -> Piece:
        branch = last.branch
        assert branch
        most_rows = min(most_rows, self.sizes.block_rows, self.sizes.scores // (self.heads * len(last.path)))
        draft = branch.draft(max(most_rows - 1, 0))
        rows = np.arange(1 + len(draft))
        ids = np.array([branch.decoded[-1], *draft])
        return Piece(np.append(last.path, number + rows), ids, last.positions[-1] + 1 + rows, branch, draft)

    def _pass(self, pieces: Sequence[Piece], cache: Cache, sharing: Sharing) -> list[Piece]:
        """Run the pieces in one forward pass, and return those whose branches have more to decode."""
        ids = np.concatenate([piece.ids for piece in pieces])
        positions = np.concatenate([piece.positions for piece in pieces])
        n_rows = len(ids)
        cache.add(pieces[0].numbers[0] + np.arange(n_rows), positions)
        self.tokens_run += n_rows
        if sharing.long_position is not None:
            ids = np.append(ids, ids[0])
            positions = np.append(positions, sharing.long_position)

        plan = PassPlan(pieces, cache, self.heads, self.sizes, self.device)
        logit_rows = _logit_rows(pieces)
        state = forward.Forward(
            plan,
            cache,
            self.layers,
            to_device(positions, self.device),
            n_rows,
            to_device(logit_rows, self.device),
            sharing.rounding,
        )
        logits = self._logits(ids, logit_rows, state)
        self.head_shapes.update(forward.HeadShape(*shape) for shape in state.head_shapes)

        predicting = [piece for piece in pieces if piece.targets]
        if self.attributor and predicting:
            self.attributor.finish_pass([piece.branch for piece in predicting if piece.branch], logits)
        _record(plan, predicting, logits, self.end_of_text)
        return [piece for piece in predicting if piece.branch and piece.branch.has_more_to_decode(self.end_of_text)]

    def _logits(self, ids: np.ndarray, rows: np.ndarray, state: forward.Forward) -> Float[Tensor, "query vocab"]:
        input_ids = to_device(ids, self.device)[None]
        inputs: dict[str, Any] = {
            "input_ids": input_ids,
            # Without a mask, transformers would take each jump in the positions for the start of a new sequence.
            "attention_mask": torch.ones_like(input_ids),
            "position_ids": state.positions[None],
            "use_cache": False,
        }
        if traits.accepts(self.model, "logits_to_keep"):
            # This stays an array: accelerate would move a tensor to the first GPU, and the last layer may lie
            # elsewhere.
            inputs["logits_to_keep"] = rows
        logits = torch.empty(0, 0)
        token = forward.current.set(state)
        try:
            with suppress(forward.NothingLeft), hooked_stream(self.model, state.hooked, state.hook_rows):
                logits = self.model(**inputs).logits[0]
                if "logits_to_keep" not in inputs:
                    logits = logits[rows]
        finally:
            forward.current.reset(token)
        if not state.past_last_attention:
            raise NotImplementedError("some of its layers bypass transformers' AttentionInterface")
        return logits


def _confirmed(step: Piece) -> Piece:
    """Cut a step that has been run down to the tokens that its reply really has."""
    assert step.branch
    n_true = step.branch.last_query + len(step.branch.decoded) - step.tokens.start
    path = step.path[: len(step.path) - len(step) + n_true]
    return Piece(path, step.ids[:n_true], step.positions[:n_true], step.branch)


def _logit_rows(pieces: Sequence[Piece]) -> np.ndarray:
    """List the rows of a pass whose predictions are wanted."""
    rows: list[int] = []
    end = 0
    for piece in pieces:
        end += len(piece)
        rows += range(end - len(piece.targets), end)
    return np.array(rows, dtype=np.int64)


def _record(plan: PassPlan, predicting: Sequence[Piece], logits: Tensor, end_of_text: frozenset[int]) -> None:
    """Fetch the attention and the predictions of a pass from the device, and write them on their branches."""
    readouts = [block.readout for block in plan.short_blocks if block.readout and block.readout.reads]
    results = [readout.results() for readout in readouts]
    tensors = [tensor for result in results for tensor in result]
    targets: list[Ids] = []
    start = 0
    for piece in predicting:
        assert piece.branch
        targets.append(piece.branch.drawn_or(piece.targets, logits[start:]) if piece.branch.decodes else piece.targets)
        start += len(piece.targets)
    if predicting:
        tensors.append(_predictions(logits, [target for of_piece in targets for target in of_piece]))

    fetched = _fetch(tensors)
    start = 0
    for piece, of_piece in zip(predicting, targets, strict=True):
        assert piece.branch
        piece.branch.record(of_piece, fetched[-1][:, start : start + len(of_piece)], piece.draft, end_of_text)
        start += len(of_piece)
    attention = iter(fetched)  # it comes second, as only the rows of true tokens are kept
    for readout, result in zip(readouts, results, strict=True):
        readout.record(*islice(attention, len(result)))


def _predictions(logits: Float[Tensor, "query vocab"], targets: Sequence[int]) -> Float[Tensor, "3 query"]:
    """Give each row's log-probability of its target, its top token, and that token's log-probability.

    The logits are overwritten. A token's id is returned as float32, which holds it exactly up to 16 million.
    """
    target_ids = to_device(np.array(targets), logits.device)[:, None]
    on_cpu = logits.is_cpu and logits.dtype == torch.float32
    step = max(CPU_LOGITS // logits.shape[1], 1) if on_cpu else GPU_LOGIT_ROWS
    found = []
    for rows, target in zip(logits.split(step), target_ids.split(step), strict=True):
        # NumPy's argmax is vectorised, and PyTorch's on a CPU is not.
        top = (torch.from_numpy(rows.numpy().argmax(-1)) if on_cpu else rows.argmax(-1))[:, None]
        # This is a log-softmax in base 2, since on a CPU exp2 is three times as fast as exp.
        rows = rows.float()
        bits = torch.add(-BITS_A_NAT * rows.gather(1, top), rows, alpha=BITS_A_NAT, out=rows)
        wanted = bits.gather(1, torch.cat([target, top], dim=1))
        log_probs = (wanted - bits.exp2_().sum(-1, keepdim=True).log2_()) / BITS_A_NAT
        found.append(torch.cat([log_probs[:, :1], top, log_probs[:, 1:]], dim=1))
    return torch.cat(found).T


def _fetch(tensors: Sequence[Tensor]) -> list[np.ndarray]:
    """Bring tensors to the host in one copy, so that a pass waits for the device only once."""
    if not tensors:
        return []
    flat = torch.cat([tensor.flatten().to(tensors[0].device) for tensor in tensors]).cpu().numpy()
    parts = np.split(flat, np.cumsum([tensor.numel() for tensor in tensors])[:-1])
    return [part.reshape(tensor.shape) for part, tensor in zip(parts, tensors, strict=True)]
