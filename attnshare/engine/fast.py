"""The fast path: walk the prefix tree in packed passes, then decode the waiting branches together."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import count
from typing import Any

import numpy as np
import torch

from attnshare.engine import forward, memory, traits, tree
from attnshare.engine.branch import Branch, predictions
from attnshare.engine.cache import Cache
from attnshare.engine.linear import lean_linears
from attnshare.engine.plan import Plan
from attnshare.engine.readout import sent
from attnshare.engine.sizes import Sizes
from attnshare.engine.tree import Piece

MOST_WAITING = 64
FIRST_DECODED = 2**40  # decoded tokens are numbered after every token of the tree


class FastPath:
    def __init__(self, model: Any, layers: tuple[int, ...], heads: int) -> None:
        self.model, self.layers, self.heads = model, layers, heads
        self.device = traits.input_device(model)
        self.switch = traits.rope_switch(model.config)
        self.end_of_text = traits.end_of_text(model)
        self.token_bytes = 0  # of keys and values; known after the first pass
        self.sizes = self.sizes_for(None)
        self.tokens_run = 0

    def sizes_for(self, free_bytes: int | None) -> Sizes:
        """For a GPU with so much free memory, or else for a CPU."""
        width = self.model.get_input_embeddings().weight.shape[1]
        token_bytes = self.token_bytes + 16 * width * self.model.dtype.itemsize
        return Sizes.for_cpu(token_bytes, width) if free_bytes is None else Sizes.for_gpu(2 * token_bytes, free_bytes)

    def fit_to_device(self) -> None:
        self.sizes = self.sizes_for(None if self.device.type == "cpu" else min(memory.free_bytes(self.model)))

    def run(self, branches: Sequence[Branch]) -> None:
        with traits.borrowed(self.model, forward.NAME), lean_linears(self.model):
            # Longrope's frequencies follow a prompt's whole length, so the two sides of its switch share nothing.
            for anchor in dict.fromkeys(map(self._anchor, branches)):
                self._walk([branch for branch in branches if self._anchor(branch) == anchor], anchor)

    def _anchor(self, branch: Branch) -> int | None:
        """A position that every pass of this branch must contain, to get the frequencies of a single pass."""
        length = len(branch.prompt.ids) + len(branch.answer)
        return self.switch if self.switch is not None and length > self.switch else None

    def _walk(self, branches: Sequence[Branch], anchor: int | None) -> None:
        sizes, walk = self.sizes, list(tree.pieces(branches, self.sizes.block_rows))
        cache = Cache(min(max(len(piece.path) for piece in walk) + sizes.pass_tokens, sum(map(len, walk))))
        waiting: list[Piece] = []
        for pieces in tree.passes(walk, sizes.pass_tokens, sizes.logits):
            needed = pieces[0].path[: -len(pieces[0])]  # depth first, so no later piece needs another token
            cache.keep([needed, *(piece.path for piece in waiting)])
            if (
                len(waiting) >= MOST_WAITING
                or (len(cache.numbers) - len(needed)) * self.token_bytes > sizes.waiting_bytes
            ):
                self._decode(waiting, cache, anchor)
                waiting = []
                cache.keep([needed])
            waiting += self._pass(pieces, cache, anchor)
            self.token_bytes = cache.token_bytes
        self._decode(waiting, cache, anchor)

    def _decode(self, waiting: Sequence[Piece], cache: Cache, anchor: int | None) -> None:
        numbers = count(FIRST_DECODED)
        while waiting:
            steps = [
                Piece(
                    np.append(piece.path, next(numbers)),
                    np.array(branch.decoded[-1:]),
                    piece.positions[-1:] + 1,
                    branch,
                )
                for piece in waiting
                if (branch := piece.branch)
            ]
            waiting = self._pass(steps, cache, anchor)

    def _pass(self, pieces: Sequence[Piece], cache: Cache, anchor: int | None) -> list[Piece]:
        """Run the pieces, and return the tails that have more to decode."""
        ids = np.concatenate([piece.ids for piece in pieces])
        positions = np.concatenate([piece.positions for piece in pieces])
        cache.add(pieces[0].start + np.arange(len(ids)), positions)
        self.tokens_run += len(ids)
        targets, ends = [piece.targets for piece in pieces], np.cumsum([len(piece) for piece in pieces]).tolist()
        rows = np.array(
            [row for own, end in zip(targets, ends, strict=True) for row in range(end - len(own), end)], int
        )
        plan = Plan(pieces, cache, self.heads, self.sizes, self.device)
        if anchor is not None:
            ids, positions = np.append(ids, ids[0]), np.append(positions, anchor)
        state = forward.Forward(
            plan, cache, self.layers, sent(positions, self.device), ends[-1], sent(rows, self.device)
        )

        logits = self._logits(ids, rows, state)
        readouts = [block.readout for block in plan.short if block.readout and block.readout.reads]
        results = [readout.result() for readout in readouts]
        results += [predictions(logits, [target for own in targets for target in own])] if len(rows) else []
        fetched = _fetched(results)
        for readout, result in zip(readouts, fetched, strict=False):
            readout.finish(result)
        start = 0
        for piece, own in zip(pieces, targets, strict=True):
            if piece.branch and own:
                piece.branch.take(own, fetched[-1][:, start : (start := start + len(own))])
        predicting = (piece for piece, own in zip(pieces, targets, strict=True) if own)
        return [piece for piece in predicting if piece.branch and piece.branch.goes_on(self.end_of_text)]

    def _logits(self, ids: np.ndarray, rows: np.ndarray, state: forward.Forward) -> torch.Tensor:
        input_ids = sent(ids, self.device)[None]
        # An array, since accelerate would move a tensor to the first GPU, and the last layer may lie on another.
        keep = {"logits_to_keep": rows} if traits.accepts(self.model, "logits_to_keep") else {}
        logits = torch.empty(0, 0)
        token = forward.current.set(state)
        try:
            with suppress(forward.NothingLeft):
                # Without a mask, transformers would take each jump in the positions for a new sequence.
                inputs = {"attention_mask": torch.ones_like(input_ids), "position_ids": state.positions[None], **keep}
                logits = self.model(input_ids=input_ids, use_cache=False, **inputs).logits[0]
                logits = logits if keep else logits[rows]
        finally:
            forward.current.reset(token)
        if not state.past_last_attention:
            raise NotImplementedError("some of its layers bypass transformers' AttentionInterface")
        return logits


def _fetched(tensors: Sequence[torch.Tensor]) -> list[np.ndarray]:
    """All of a pass's results in one copy, which is the one wait for the device."""
    if not tensors:
        return []
    flat = torch.cat([tensor.flatten().to(tensors[0].device) for tensor in tensors]).cpu().numpy()
    parts = np.split(flat, np.cumsum([tensor.numel() for tensor in tensors])[:-1])
    return [part.reshape(tensor.shape) for part, tensor in zip(parts, tensors, strict=True)]
