"""Mark the sentences that the model attends to most, by the method of SelfElicit (Liu et al., arXiv 2502.08767)."""

from collections.abc import Sequence
from dataclasses import replace

from attnshare.prompt import Prompt, Reads, indices
from attnshare.question import Document, Question
from attnshare.questions.style import Style, start_of
from attnshare.rounds import Step
from attnshare.sentences import sentences
from attnshare.text import Characters

OPENING, CLOSING = "<evidence>", "</evidence>"
# It is added to the last document, so that the documents alone carry the whole fix into a user's own pipeline.
NOTE = f"\n\nThe sentences between {OPENING} and {CLOSING} are the key evidence. Leave those marks out of your answer."
OF_TOP = 0.5  # a sentence is marked if it has this part of the top score


def highlighted(question: Question, style: Style) -> Step[list[Document]]:
    """Give every document, with its marks. A sentence's score is the last token's mean attention on its tokens."""
    text = style.write(question)
    tokens = style.tokenizer.tokens(text)
    (reading,) = yield [Prompt("The prompt", tokens.ids, reads=Reads(per_token=True))]
    assert reading.attention is not None
    by_token = reading.attention[len(reading.layers) // 2 :].mean(axis=(0, 1))
    by_token[0] = 0  # heads rest on token 0, whatever it says

    scores: list[dict[Characters, float]] = []
    for place, document in enumerate(question.documents):
        shift = start_of(document, place, text)
        spans = {
            (start, stop): tokens.span_at((shift + start, shift + stop)) for start, stop in sentences(document.text)
        }
        scores.append({sentence: float(by_token[indices(span)].mean()) for sentence, span in spans.items() if span})
    least = OF_TOP * max((score for of_one in scores for score in of_one.values()), default=0)
    documents = [
        replace(document, text=_with_marks(document.text, [one for one, score in of_one.items() if score >= least]))
        for document, of_one in zip(question.documents, scores, strict=True)
    ]
    return [*documents[:-1], *(replace(last, text=last.text + NOTE) for last in documents[-1:])]


def _with_marks(text: str, places: Sequence[Characters]) -> str:
    for start, stop in reversed(places):
        text = f"{text[:start]}{OPENING}{text[start:stop]}{CLOSING}{text[stop:]}"
    return text
