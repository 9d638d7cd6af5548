"""Write a row's prompts with other rows' passages added: to choose its heads, and to bring it to a given length."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain, islice

from attnshare.question import Example, Passage
from attnshare.questions.padding import Pool
from attnshare.questions.prompts import Questioner
from attnshare.questions.wording import Item
from attnshare.share import SELECTION_DISTRACTORS
from attnshare.tasks.examples import arrangement
from attnshare.text import text_of

MOST_POOLED = 20_000  # passages, from the top of the file, so that a question costs the same in a file of any size


def pool_of(examples: Sequence[Example]) -> Pool:
    """Gather the distinct passages of these rows, from which each row's padding is drawn."""
    passages: dict[Passage, None] = {}
    for passage in chain.from_iterable(map(arrangement.as_padding, examples)):
        if len(passages) == MOST_POOLED:
            break
        passages[passage] = None
    return Pool(passages)


@dataclass(frozen=True)
class Padder:
    """Adds padding to one question, for one model."""

    questioner: Questioner
    question: str
    lead_in: str
    items: Sequence[Item]  # the row's own
    padding: Sequence[Passage]
    answer_tokens: int

    def _size(self, items: Sequence[Item]) -> int:
        return self.questioner.tokenizer.count(self.questioner.text(self.question, items, self.lead_in))

    def for_head_selection(self, lay_out: Callable[[Sequence[Item]], list[Item]]) -> list[Item]:
        """Put the gold among a few distractors, as `lay_out` orders them.

        Fewer are taken if the window is too small.
        """
        window = self.questioner.tokenizer.window
        distractors = list(islice(arrangement.fillers(self.items, self.padding), SELECTION_DISTRACTORS))
        while True:
            items = arrangement.spaced(lay_out(distractors))
            if not distractors or window is None or self._size(items) + self.answer_tokens + 2 <= window:
                return items
            distractors.pop()

    def padded_to(self, length: int, depths: Sequence[float], reply_tokens: int) -> list[Item]:
        """Add as many whole fillers as the length has room for. All lengths take the same ones, and share a prefix."""
        tokenizer = self.questioner.tokenizer
        reserved = max(reply_tokens, self.answer_tokens + 1)
        if tokenizer.window and length > tokenizer.window - reserved:
            tokenizer.warn_once(f"At length {length:,} the padding is capped, to leave the reply room in the window.")
            length = tokenizer.window - reserved

        chosen: list[Item] = []
        room = length - self._size(arrangement.placed(self.items, [], depths))
        for item in arrangement.fillers(self.items, self.padding):
            room -= self._estimated_tokens(item)
            if room < 0:
                break
            chosen.append(item)
        while chosen and self._size(arrangement.placed(self.items, chosen, depths)) > length:
            chosen.pop()
        self._note_shortfall(length, len(chosen), ran_out=room >= 0)
        return arrangement.placed(self.items, chosen, depths)

    def _estimated_tokens(self, item: Item) -> int:
        text = item.passage.text if item.is_sentence else text_of(self.questioner.wording.document(1, [item]))
        return len(self.questioner.tokenizer.piece((item.space_before or "\n") + text))

    def _note_shortfall(self, length: int, n_chosen: int, ran_out: bool) -> None:
        note = self.questioner.tokenizer.warn_once
        n_own = sum(not item.is_gold for item in self.items)
        if ran_out:
            note(f"At length {length:,}, some rows find no padding. The n_tokens column has the true size.")
        elif n_chosen < n_own:
            note(
                f"At length {length:,}, some rows are longer as given, and keep the gold and the other documents "
                "that fit. The n_tokens column has the true size."
            )
        if n_chosen > n_own + len(self.padding):
            note(f"The other rows have too little text for length {length:,}, so the padding repeats.")
