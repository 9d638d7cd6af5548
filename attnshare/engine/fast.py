"""The fast path: walk the prefix tree in packed passes, then decode the waiting branches together."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
import torch

from attnshare.engine import forward, traits, tree
from attnshare.engine.block import Block, group
from attnshare.engine.branch import Branch
from attnshare.engine.cache import Cache
from attnshare.engine.hooks import Hooks
from attnshare.engine.linear import lean_linears
from attnshare.engine.tree import Piece

PASS_BYTES = 350 * 2**20  # for one pass's activations, keys and values
WAITING_BYTES = 350 * 2**20  # for the keys and values of branches that wait to be decoded
MOST_WAITING = 64
FIRST_DECODED = 2**40  # decoded tokens are numbered after every token of the tree


@dataclass(frozen=True)
class Sizes:
    pass_tokens: int
    block_rows: int
    call_cost: int  # of one more kernel call, in query-key pairs

    @classmethod
    def of(cls, model: Any, token_bytes: int) -> "Sizes":
        width = model.get_input_embeddings().weight.shape[1]
        fits = max(PASS_BYTES // (token_bytes + 16 * width * model.dtype.itemsize), 256)
        if traits.input_device(model).type == "cpu":  # small blocks waste less above the diagonal
            return cls(min(fits, 800), 256, 20_000)
        return cls(min(fits, 2048), min(fits, 2048), 4_000_000)


class FastPath:
    def __init__(self, model: Any, layers: tuple[int, ...], heads: int, hooks: Hooks) -> None:
        self.model, self.layers, self.heads, self.hooks = model, layers, heads, hooks
        self.device = traits.input_device(model)
        self.switch = traits.rope_switch(model.config)
        self.end_of_text = traits.end_of_text(model)
        self.sizes = Sizes.of(model, 0)
        self.token_bytes = 0  # of keys and values; known after the first pass
        self.tokens_run = 0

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
        longest = max(int(branch.visible(branch.tail.stop).sum()) for branch in branches)
        cache = Cache(longest + self.sizes.pass_tokens)
        waiting: list[Piece] = []
        for pieces in tree.passes(tree.pieces(branches, self.sizes.block_rows), self.sizes.pass_tokens):
            cache.keep(np.concatenate([piece.before for piece in pieces] + [piece.path for piece in waiting]))
            if len(waiting) >= MOST_WAITING or self._held_for(waiting, pieces[0]) > WAITING_BYTES:
                self._decode(waiting, cache, anchor)
                waiting = []
                cache.keep(np.concatenate([piece.before for piece in pieces]))
            waiting += self._pass(pieces, cache, anchor)
        self._decode(waiting, cache, anchor)
        self.token_bytes = cache.token_bytes

    def _held_for(self, waiting: Sequence[Piece], upcoming: Piece) -> int:
        """Bytes of the cache that only the waiting branches need."""
        if not waiting:
            return 0
        return len(np.setdiff1d(np.concatenate([piece.path for piece in waiting]), upcoming.before)) * self.token_bytes

    def _decode(self, waiting: Sequence[Piece], cache: Cache, anchor: int | None) -> None:
        numbers = count(FIRST_DECODED)
        while waiting:
            steps = [
                Piece(piece.path, next(numbers), np.array(branch.decoded[-1:]), piece.positions[-1:] + 1, branch)
                for piece in waiting
                if (branch := piece.branch)
            ]
            waiting = self._pass(steps, cache, anchor)

    def _pass(self, pieces: Sequence[Piece], cache: Cache, anchor: int | None) -> list[Piece]:
        """Run the pieces, and return the tails that have more to decode."""
        ids = np.concatenate([piece.ids for piece in pieces])
        positions = np.concatenate([piece.positions for piece in pieces])
        cache.add(np.concatenate([piece.numbers for piece in pieces]), positions)
        self.tokens_run += len(ids)
        if anchor is not None:
            ids, positions = np.append(ids, ids[0]), np.append(positions, anchor)
        groups = group(pieces, cache, self.heads, self.sizes.block_rows, self.sizes.call_cost)
        blocks = [Block(joined, cache, self.hooks, self.device) for joined in groups]
        ends = np.cumsum([len(piece) for piece in pieces]).tolist()
        rows = [row for piece, end in zip(pieces, ends, strict=True) for row in range(end - piece.n_logits, end)]

        logits = self._logits(ids, positions, forward.Forward(blocks, cache, self.layers, torch.tensor(rows), len(ids)))
        for block in blocks:
            if block.readout:
                block.readout.finish()
        for piece, own in zip(pieces, logits.split([piece.n_logits for piece in pieces]), strict=True):
            if piece.branch:
                piece.branch.take(own)
        return [piece for piece in pieces if piece.branch and piece.branch.goes_on(self.end_of_text)]

    def _logits(self, ids: np.ndarray, positions: np.ndarray, state: forward.Forward) -> torch.Tensor:
        input_ids, position_ids = (torch.from_numpy(x).to(self.device, torch.long)[None] for x in (ids, positions))
        keep = {"logits_to_keep": state.outputs.long()} if traits.accepts(self.model, "logits_to_keep") else {}
        logits = torch.empty(0, 0)
        token = forward.current.set(state)
        try:
            with suppress(forward.NothingLeft):
                # Without a mask, transformers would take each jump in the positions for a new sequence.
                mask = torch.ones_like(input_ids)
                output = self.model(input_ids, attention_mask=mask, position_ids=position_ids, use_cache=False, **keep)
                logits = output.logits[0] if keep else output.logits[0, state.outputs]
        finally:
            forward.current.reset(token)
        if not state.past_last_attention:
            raise NotImplementedError("some of its layers bypass transformers' AttentionInterface")
        return logits
