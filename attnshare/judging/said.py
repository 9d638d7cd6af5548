"""Cut a reply, once, into its thought, its words, and what merely points elsewhere.

Whatever judges or traces a reply takes its words from here. So neither a thought nor a citation can change a verdict or
a source. Every pattern here takes time that is linear in the reply.
"""

from bisect import bisect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import regex

from attnshare.sentences import sentences
from attnshare.text import Characters

_NAME = r"(?:\w{1,12}:)?(?:think(?:ing)?|thoughts?|reasoning|scratchpad)"
_HARMONY = r"(?:<\|end\|>)?(?:<\|start\|>assistant)?<\|channel\|>"
THOUGHT_MARK = regex.compile(
    rf"""
      (?P<opens> (?i: <{_NAME}> | \[THINK\] | ◁think▷ | <\|(?:start|begin)_(?:of_)?{_NAME}\|> ) | <\|channel>thought
               | {_HARMONY}(?:analysis|commentary)<\|message\|> | \Aanalysis(?=\p{{Lu}}) )
    | (?i: </{_NAME}> | \[/THINK\] | ◁/think▷ | <\|end_(?:of_)?{_NAME}\|> ) | <channel\|> | \[BEGIN\ FINAL\ RESPONSE\]
    | {_HARMONY}final<\|message\|> | assistantfinal
    """,
    regex.VERBOSE,
)
_ADDRESS = r"(?:https?://|www\.)(?:[^\s()<>\[\]]|\([^\s()]{0,80}\)){0,2000}(?<![.,;:!?*'\"])"
_LINK_TARGET = r"\((?:[^\s()]|\([^\s()]{0,80}\)){1,2000}(?:\ \"[^\"\n]{0,200}\")?\)"
_LABEL = r"(?i:sources?|doc(?:ument)?s?|passages?|ref(?:erence)?s?|cit(?:e|ation)|chunks?|context)"
_NUMBERS = r"\d{1,3}(?:\ ?(?:[,;&–-]|and)\ ?(?:" + _LABEL + r"\ ?)?\d{1,3}){0,20}"
POINTER = regex.compile(
    rf"""
      [ ]? (?: \(\[[^\[\]\n]{{0,200}}\]{_LINK_TARGET}\)                 # a link alone in brackets
             | \[(?:\^?\d{{1,3}}|{_LABEL}\ ?\d{{0,3}})\]{_LINK_TARGET}  # or one that is named as a citation
             | 【[^【】\n]{{0,40}}†[^【】\n]{{0,200}}】 | 【{_NUMBERS}】
             | \ue200[^\ue200\ue201]{{0,200}}\ue201                     # OpenAI's marks in private characters
             | \[\^?{_NUMBERS}\] | \[\^\w{{1,20}}\]
             | \[{_LABEL}[:_ ]{{0,2}}{_NUMBERS}(?::[^\[\]\n]{{0,200}})?\] | \({_LABEL}[:_ ]{{0,2}}{_NUMBERS}\)
             | \[{_LABEL}:[^\[\]\n]{{0,200}}\] | \((?i:sources?):[^()\n]{{0,200}}\)
             | \({_ADDRESS}\)(?<!\]\({_ADDRESS}\)) | <{_ADDRESS}> | {_ADDRESS} )
    | \[(?=[^\[\]\n]{{1,200}}\]{_LINK_TARGET}) | \]{_LINK_TARGET}       # of any other link, the words stay
    | <\|\w{{1,30}}\|> | \[END\ FINAL\ RESPONSE\] | </?co(?::\ [\d,:\[\]]{{0,40}})?>
    """,
    regex.VERBOSE,
)
ADDRESS_LIKE = regex.compile(r"\S*\w[./]\S*\p{L}\S*")  # an answer that may stand in an address
DECLARATION = regex.compile(r"\b(?:(?P<final>final)\W{1,3})?answer\**(?:\ is\b|\ ?[:：])|\\boxed\{", regex.IGNORECASE)
ITEM_NUMBER = regex.compile(r"\W{0,3}\d{1,2}[.)]\W{0,3}")
NOTE = regex.compile(rf" ?\({_LABEL}[^()]*\)")
NEXT_QUESTION = regex.compile(r"\n\W{0,4}(?:question|q)\W{0,3}:", regex.IGNORECASE)


@dataclass(frozen=True)
class Said:
    """A reply, and the places in it of each kind of thing that it holds."""

    text: str
    thoughts: tuple[Characters, ...]  # with their marks
    pointers: tuple[Characters, ...]  # citation marks, the addresses of links, and a template's own marks

    @property
    def word_places(self) -> list[Characters]:
        return list(_between(sorted([*self.thoughts, *self.pointers]), len(self.text)))

    @property
    def words(self) -> str:
        return self._text_at(self.word_places).strip()

    @property
    def thought(self) -> str:
        return THOUGHT_MARK.sub("", self._text_at(self.thoughts)).strip()

    @property
    def without_thought(self) -> str:
        """The reply as its reader saw it."""
        return self._text_at(list(_between(self.thoughts, len(self.text))))

    @property
    def blanked(self) -> str:
        """The reply with spaces for all but its words, so that each word keeps its place."""
        pieces, done = [], 0
        for start, stop in self.word_places:
            pieces += [" " * (start - done), self.text[start:stop]]
            done = stop
        return "".join(pieces).ljust(len(self.text))

    @property
    def sentence_places(self) -> list[Characters]:
        """Where each sentence of the words lies. The bare number of an item in a list is no sentence."""
        blanked = self.blanked
        places = [place for place in sentences(blanked) if any(map(str.isalnum, blanked[slice(*place)]))]
        return [place for place in places if len(places) == 1 or not ITEM_NUMBER.fullmatch(blanked[slice(*place)])]

    @property
    def sentences(self) -> list[tuple[str, str]]:
        """Each sentence as it was written, and its words. A note such as "(Passage 2)" that stands alone has none."""
        places = self.sentence_places
        starts = [start for start, _ in places]
        for start, stop in self.pointers:
            before = bisect(starts, start)
            is_alone = before == 0 or places[before - 1][1] <= start
            if is_alone and NOTE.fullmatch(self.text, start, stop):
                places.append((start, stop))
        texts = [self.text[start:stop].strip() for start, stop in sorted(places)]
        return [(text, said(text).words) for text in texts]

    @property
    def last_answer(self) -> str:
        """The words from the last declaration on, if the reply declares its answer again or calls it final."""
        words = self.words
        declared = list(DECLARATION.finditer(words))
        if declared and (further := NEXT_QUESTION.search(words, declared[0].end())):
            declared = [one for one in declared if one.start() < further.start()]  # the rest answer something else
        declared = [one for one in declared if regex.search(r"\w", words[one.end() : one.end() + 40])]
        return words[declared[-1].start() :] if len(declared) > 1 or (declared and declared[0]["final"]) else words

    def _text_at(self, places: Sequence[Characters]) -> str:
        return "".join(self.text[start:stop] for start, stop in places)


@lru_cache(maxsize=64)
def said(reply: str, answers: tuple[str, ...] = ()) -> Said:
    """Cut a reply.

    Where an answer is itself an address or a mark such as [1, 2], the reply's like it count as words.
    """
    thoughts = tuple(_thoughts(reply))
    pointers = [
        match.span()
        for start, stop in _between(thoughts, len(reply))
        for match in POINTER.finditer(reply, start, stop)
        if not any(_is_wanted(match[0].strip(), answer.strip()) for answer in answers)
    ]
    return Said(reply, thoughts, tuple(pointers))


def _thoughts(reply: str) -> Iterator[Characters]:
    """A thought that never ends runs to the reply's end. One that never begins was opened by the prompt."""
    start: int | None = None
    done = 0
    for mark in THOUGHT_MARK.finditer(reply):
        if not mark["opens"]:
            yield done if start is None else start, mark.end()
            start, done = None, mark.end()
        elif start is None:
            start = mark.start()
    if start is not None:
        yield start, len(reply)


def _is_wanted(pointer: str, answer: str) -> bool:
    is_address = len(answer) < 2000 and " " not in answer and ADDRESS_LIKE.match(answer)
    return (len(pointer) > 2 and pointer in answer) or bool(is_address and answer.rstrip("/") in pointer)


def _between(places: Sequence[Characters], length: int) -> Iterator[Characters]:
    done = 0
    for start, stop in (*places, (length, length)):
        if done < start:
            yield done, start
        done = stop
