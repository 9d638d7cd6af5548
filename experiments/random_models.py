"""Random models in real architectures, a tokenizer for them, and transformers' own answers. Nothing is downloaded."""

from typing import Any

import numpy as np
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import PreTrainedTokenizerFast

from attnshare.prompt import Prompt, indices
from attnshare.tasks.needle.wording import KEYS, SENTENCE, NeedleWording

VOCAB = 600
CHAT = (
    "{{ bos_token }}{% for m in messages %}{{ m.role }}: {{ m.content }}</s>{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)


def tiny_tokenizer(bos: bool = True, chat: str | None = CHAT) -> Any:
    """Byte-level BPE that knows the words of the needle task, with one token a digit."""
    tokenizer = Tokenizer(models.BPE())
    bytewise = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.Digits(individual_digits=True), bytewise])
    tokenizer.decoder = decoders.ByteLevel()
    specials, wording = ["<pad>", "<s>", "</s>"], NeedleWording()
    options: dict[str, Any] = {
        "special_tokens": specials,
        "initial_alphabet": bytewise.alphabet(),
        "show_progress": False,
    }
    text = [wording.prefix, wording.outdated, wording.question, SENTENCE, " " + " ".join(KEYS)]
    tokenizer.train_from_iterator(text, trainers.BpeTrainer(vocab_size=VOCAB, **options))
    if bos:
        tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    names = dict(zip(["pad_token", "bos_token", "eos_token"], specials, strict=True))
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, chat_template=chat, **names)


@torch.no_grad()
def sharpened(model: Any, scale: float = 1.25) -> Any:
    """Give the model weights so large that its attention is far from uniform. Otherwise parity would prove nothing."""
    for name, parameter in model.named_parameters():
        if parameter.ndim > 1 or "sinks" in name:
            parameter.copy_(
                torch.randn(parameter.shape) * scale * (parameter.shape[-1] ** -0.5 if parameter.ndim > 1 else 1)
            )
    return model.eval()


@torch.no_grad()
def one_pass(model: Any, prompt: Prompt, answer: tuple[int, ...]) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The log-probabilities of every token at each of the answer's places, and the mass by span where it is given."""
    ids = torch.tensor([prompt.ids + answer], device=model.device)
    output = model(input_ids=ids, attention_mask=torch.ones_like(ids), output_attentions=True, use_cache=False)
    log_probs = output.logits[0, len(prompt.ids) - 1 : -1].float().log_softmax(-1).cpu().numpy()
    given = [layer for layer in getattr(output, "attentions", None) or () if layer is not None]
    given = [layer for layer in given if layer.ndim == 4 and layer.shape[2:] == (ids.shape[1],) * 2]
    rows = [layer[0, :, prompt.rows_read[0]].float().mean(1).cpu().numpy() for layer in given]
    return log_probs, {name: np.stack(rows)[..., indices(span)].sum(-1) for name, span in prompt.spans.items() if rows}
