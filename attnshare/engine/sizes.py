"""How large the fast path's passes and blocks are, on a CPU and on a GPU."""

import math
from dataclasses import dataclass, replace

CPU_PASS_BYTES = 350 * 2**20  # for one pass's activations, keys and values
CPU_WAITING_BYTES = 2 * 2**30
SMALLEST_PASS, LARGEST_PASS = 256, 2**16  # tokens
NARROW = 32  # in a model that is narrower than this, a call of the kernel costs more than its arithmetic


@dataclass(frozen=True)
class Sizes:
    pass_tokens: int
    block_rows: int  # the most rows in a piece, and in the pieces that share a mask
    call_cost: int = 20_000  # what one more call of the kernel costs, in query-key pairs
    logits: int = 128  # the most rows of logits in a pass; each is as wide as the vocabulary
    scores: int = 2**24  # the most explicit scores that are held at once
    pairs: float = 2**25  # the most query-key pairs in a pass, since their masks are kept for all its layers
    stretch: int = 256  # from this many rows on, a stretch of one path goes without a mask
    batched: bool = False  # whether groups of a like shape share a call of the kernel
    over_prefix: bool = False  # whether the kernel takes a stretch after a long prefix with no mask, too
    waiting_bytes: int = CPU_WAITING_BYTES  # for the keys and values of the branches that wait to be decoded

    @classmethod
    def for_cpu(cls, token_bytes: int, width: int) -> "Sizes":
        """Choose sizes for a model of this width, in which a token needs `token_bytes` during a pass."""
        tokens = min(max(CPU_PASS_BYTES // token_bytes, SMALLEST_PASS), LARGEST_PASS // 4)
        # Small blocks waste less above the diagonal. Batching copies keys, which pays only where calls cost more.
        if width < NARROW:
            return cls(tokens, block_rows=256, call_cost=0, batched=True)
        return cls(tokens, block_rows=256)

    @classmethod
    def for_gpu(cls, token_bytes: int, free_bytes: int) -> "Sizes":
        """Give a pass a third of the free memory. The rest is for the longest prompt's cache, logits and scores."""
        tokens = min(max(free_bytes // 3 // token_bytes, SMALLEST_PASS), LARGEST_PASS)
        sizes = cls(
            tokens,
            block_rows=2048,
            call_cost=0,
            pairs=math.inf,
            stretch=128,
            batched=True,
            over_prefix=True,
            waiting_bytes=free_bytes // 8,
        )
        return sizes._scaled_to(tokens)

    def halved(self) -> "Sizes | None":
        """Return the sizes to try after the memory ran out, or None if passes cannot be made smaller."""
        if self.pass_tokens < 2 * SMALLEST_PASS:
            return None
        return self._scaled_to(self.pass_tokens // 2)

    def _scaled_to(self, tokens: int) -> "Sizes":
        return replace(
            self,
            pass_tokens=tokens,
            block_rows=min(self.block_rows, tokens),
            logits=max(tokens // 64, 64),
            scores=max(tokens * 2**10, 2**22),
        )
