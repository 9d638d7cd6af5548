"""The source of a reply through its thought and for each sentence, on a planted model that copies what it can see."""

import numpy as np

from attnshare.prompt import Decoding, Prompt, Thinking, indices
from attnshare.question import Question
from attnshare.questions.source import find_support
from attnshare.reading import Reading, Steps, Thought
from attnshare.rounds import run_to_end

DOCUMENTS = ["zzzz qqqq zzzz qqqq zzzz", "7777", "kkkk"]


def support_of(tokenizer, reply, thought="", is_logged=False):
    """Each token costs 3 nats, unless it stands in a visible document or in what the model has written before it.

    While the second document is visible, a "w" costs 9.
    """
    pieces = [tokenizer.alone(text) for text in ("??", *DOCUMENTS, "??")]
    edges = np.cumsum([0, *map(len, pieces)])
    spans = {place: (range(edges[place + 1], edges[place + 2]),) for place in range(len(DOCUMENTS))}
    ids, reply, thought = sum(pieces, ()), tokenizer.alone(reply), tokenizer.alone(thought)

    def log_probs(hidden, written):
        seen = set(np.delete(ids, hidden))
        costs = dict.fromkeys(tokenizer.alone("w"), 9.0) if pieces[2][0] in seen else {}
        seen_before = [token in seen or token in written[:step] for step, token in enumerate(written)]
        return tuple(0.0 if was else -costs.get(token, 3.0) for token, was in zip(written, seen_before, strict=True))

    def read(prompts):
        scores = [log_probs(indices(prompt.spans["out"]), prompt.answers[0]) for prompt in prompts]
        return [Reading((sum(one),), (False,), {}, (0,), token_log_probs=one) for one in scores]

    def steps(written):
        return Steps({}, np.ones((len(written), len(ids) + len(thought)))[:, : len(ids)], None)

    whole = log_probs([], thought + reply)
    replying = Prompt(
        "p", ids, decoding=Decoding(thinking=Thinking(99, len(ids), (), None, None, None) if thought else None)
    )
    replying = replying.with_decoding(forced=reply, most_tokens=len(reply)) if is_logged else replying
    thinking = Thought("", thought, True, whole[: len(thought)], steps(thought), (), Prompt("p", ids + thought))
    replied = Reading(
        (),
        (),
        {},
        (0,),
        reply,
        decoded_log_probs=whole[len(thought) :],
        steps=steps(reply),
        thought=thinking if thought else None,
    )
    return run_to_end(find_support(Question("?"), replying, replied, reply, spans, tokenizer, by_sentence=True), read)


def test_a_reply_that_copies_its_thought_has_the_source_that_the_thought_took_it_from(tokenizer):
    support = support_of(tokenizer, "7777", thought=f"{DOCUMENTS[0]}7777")
    assert support.source == 1 and support.nats[0] == 0  # though the thought quotes far more of the first document


def test_each_sentence_has_its_own_source_or_none(tokenizer):
    support = support_of(tokenizer, "Akkkk. B7777. Yyy.")
    assert [(text, source) for text, source in support.sentences] == [("Akkkk.", 2), ("B7777.", 1), ("Yyy.", None)]


def test_the_source_of_a_logged_reply_counts_though_it_makes_the_writers_wording_less_likely(tokenizer):
    support = support_of(tokenizer, "w7777", is_logged=True)
    assert support.source == 1 and support.nats == {0: 0, 1: 3, 2: 0}
