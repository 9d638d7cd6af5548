"""A recipe is everything that fixes one haystack, apart from its wording and the tokenizer."""

from dataclasses import dataclass

from attnshare.results.task_designs import LITERAL, NEEDLE_CONDITIONS
from attnshare.tasks.needle.kinds import MOST_RIDDLES
from attnshare.tasks.needle.wording import NeedleWording

CONDITION_NAMES = tuple(condition.name for condition in NEEDLE_CONDITIONS)
NEUTRAL = ("neutral", "masked")  # the conditions whose filler is not records
MOST_NEUTRAL_NEEDLES = 6


@dataclass(frozen=True)
class Recipe:
    seed: int
    length: int
    condition: str
    filler: str
    needles: int = 1
    depth: float | None = None  # of a single needle; it is drawn from the seed if it is not given
    distractors: int | None = None  # so is their number
    rival_style: str = "none"  # or the style of the planted rivals
    planted: int = 0
    kind: str = LITERAL

    @property
    def n_planted(self) -> int:
        """The number of rivals to plant for each needle. The `conflict` condition is look-alike filler with one."""
        return 1 if self.condition == "conflict" else self.planted

    @property
    def avoids_asked_keys(self) -> bool:
        """Whether the filler must lack the asked keys. Beside planted rivals it must, so that their count is exact."""
        if self.condition == "competing":
            return self.rival_style != "none"
        return self.condition in ("lookalike", "conflict")

    def require_possible(self, wording: NeedleWording) -> None:
        """Raise ValueError if no haystack can follow this recipe."""
        needles, keys = self.needles, len(wording.keys)
        if self.kind != LITERAL:
            self._require_possible_kind(wording)
        if needles > keys:
            raise ValueError(f"{needles} needles need {needles} distinct keys, and there are {keys}. Lower needles")
        if self.condition in NEUTRAL and needles > MOST_NEUTRAL_NEEDLES:
            raise ValueError(
                f"{self.condition} takes at most {MOST_NEUTRAL_NEEDLES} needles, not {needles}: the others are visible "
                "look-alikes, and the filler would not be neutral. Lower needles, or use the competing condition alone"
            )
        if needles == keys and self.avoids_asked_keys:
            raise ValueError(f"{needles} needles leave no unasked key for the look-alike records. Lower needles")
        if self.condition == "conflict" and self.rival_style != "none":
            raise ValueError("the conflict condition plants its own rival. With rivals, use lookalike")
        if self.filler == "text" and wording.filler_text is None:
            raise ValueError("the filler is 'text', and no text is given. Name its file, as in --filler prose.txt")

    def _require_possible_kind(self, wording: NeedleWording) -> None:
        if self.needles > MOST_RIDDLES:
            raise ValueError(f"a haystack takes at most {MOST_RIDDLES} {self.kind} needles. Lower needles")
        if self.rival_style != "none":
            raise ValueError(
                f"rivals are planted for literal needles alone. For {self.kind}, use the conflict condition"
            )
        for name in ("needle", "outdated", "question", "keys"):
            if getattr(wording, name) != NeedleWording.model_fields[name].default:
                raise ValueError(f"{self.kind} needles have their own wording, so {name} does not apply")
