"""Load the small models that judge, rank and read texts. They stay on the CPU, so no result depends on the device."""

from dataclasses import dataclass
from functools import cache
from typing import Any

from attnshare.errors import AttnshareError, first_line


@dataclass(frozen=True)
class HelperModel:
    name: str
    revision: str
    auto_class: str  # of transformers
    title: str  # what a message calls it
    remedy: str  # what to do if it cannot be had

    def load(self) -> tuple[Any, Any]:
        """Give the tokenizer and the model. They are loaded once."""
        return _loaded(self)


@cache
def _loaded(helper: HelperModel) -> tuple[Any, Any]:
    import torch
    import transformers

    try:
        name, revision = helper.name, helper.revision
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, revision=revision, split_special_tokens=True)
        loader = getattr(transformers, helper.auto_class)
        return tokenizer, loader.from_pretrained(
            name, revision=revision, dtype=torch.float32, use_safetensors=True
        ).eval()
    except Exception as error:  # the Hub's client and its HTTP library each raise their own
        raise AttnshareError(
            f"{helper.title}, {helper.name}, cannot be loaded: {first_line(error)} {helper.remedy}"
        ) from None


def encodable(text: str) -> str:
    return text.encode(errors="replace").decode()


MEANING = HelperModel(
    "cross-encoder/nli-deberta-v3-small",
    "fa2804872c3b4bd748f38c0185cc85775361e735",
    "AutoModelForSequenceClassification",
    "The judge's model",
    "--judge words (in Python, judge='words') needs no download.",
)

EXTRACTOR = HelperModel(
    "deepset/tinyroberta-squad2",
    "12b287c9df677e28b07f0a023850dba68c997dbf",
    "AutoModelForQuestionAnswering",
    "The reader",
    "Try again with a network.",
)

RERANKER = HelperModel(
    "cross-encoder/ms-marco-MiniLM-L6-v2",
    "233902d25c440f23af6f7d6e94d2946bac0bee0a",
    "AutoModelForSequenceClassification",
    "The reranker",
    "Among the fixes, keep-bm25 needs no download.",
)


SENTENCE_READER = HelperModel(
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "12fd25f77366fa6b3b4b768ec3050bf629380bac",
    "AutoModelForCausalLM",
    "The reader of sentences",
    "So no sentence gets a verdict.",
)
