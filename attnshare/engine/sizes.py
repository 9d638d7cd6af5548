"""How large the fast path's passes and blocks are, on a CPU and on a GPU."""

from dataclasses import dataclass, replace

CPU_PASS_BYTES = 350 * 2**20  # for one pass's activations, keys and values
SMALLEST_PASS, LARGEST_PASS = 256, 2**16
NARROW = 32


@dataclass(frozen=True)
class Sizes:
    pass_tokens: int
    block_rows: int  # of a piece, and of the pieces that share a mask
    call_cost: int = 20_000  # of one more kernel call, in query-key pairs
    logits: int = 128  # rows a pass: each is as wide as the vocabulary
    scores: int = 2**24  # held at once in float32
    stretch: int = 256  # from this many rows on, a stretch of one path goes without a mask
    batched: bool = False  # like work shares a kernel call
    over_prefix: bool = False  # the kernel takes a stretch after a long prefix with no mask, too
    waiting_bytes: int = CPU_PASS_BYTES  # for the keys and values of branches that wait to be decoded

    @classmethod
    def for_cpu(cls, token_bytes: int, width: int) -> "Sizes":
        """`token_bytes` is all that a token needs during a pass. A wide pass falls out of the processor's cache."""
        fits = min(CPU_PASS_BYTES // token_bytes, max(2**19 // width, 800), LARGEST_PASS // 4)
        # Small blocks waste less above the diagonal. Batching copies keys, which pays only where calls cost more.
        return cls(max(fits, SMALLEST_PASS), 256, 20_000 * (width >= NARROW), batched=width < NARROW)

    @classmethod
    def for_gpu(cls, token_bytes: int, free_bytes: int) -> "Sizes":
        """A third of the free memory. The rest is for the longest prompt's cache, the logits and the scores."""
        tokens = min(max(free_bytes // 3 // token_bytes, SMALLEST_PASS), LARGEST_PASS)
        return cls(tokens, 2048, 0, stretch=128, batched=True, over_prefix=True, waiting_bytes=free_bytes // 8)._within(
            tokens
        )

    def halved(self) -> "Sizes | None":
        return self._within(self.pass_tokens // 2) if self.pass_tokens >= 2 * SMALLEST_PASS else None

    def _within(self, tokens: int) -> "Sizes":
        rows, logits, scores = min(self.block_rows, tokens), max(tokens // 64, 64), max(tokens * 2**10, 2**22)
        return replace(self, pass_tokens=tokens, block_rows=rows, logits=logits, scores=scores)
