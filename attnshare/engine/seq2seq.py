"""The path for encoder-decoders. It runs one prompt at a time, and reads the share from cross-attention.

An encoder sees in both directions, so prompts share nothing, and its memory is quadratic in length.
"""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

import torch

from attnshare.engine import traits
from attnshare.engine.branch import Branch
from attnshare.errors import AttnshareError
from attnshare.prompt import indices


class Seq2SeqPath:
    def __init__(self, model: Any) -> None:
        self.model = model
        self.device = traits.input_device(model)
        self.start_token = model.generation_config.decoder_start_token_id

    def run(self, branches: Sequence[Branch]) -> None:
        for prompt, of_prompt in groupby(branches, key=lambda branch: branch.prompt):
            if prompt.changes.edits or prompt.changes.hooks:
                raise AttnshareError(f"{prompt.name}: an encoder-decoder cannot be steered. Use a decoder-only model.")
            ids = torch.tensor([prompt.ids], device=self.device)
            mask = torch.ones_like(ids)
            mask[0, indices(prompt.masked)] = 0
            with traits.using_attention(self.model, "sdpa" if self.model._supports_sdpa else "eager"):
                encoded = self.model.get_encoder()(input_ids=ids, attention_mask=mask)
            with traits.using_attention(self.model, "eager"):
                for branch in of_prompt:
                    self._run_decoder(branch, {"encoder_outputs": encoded, "attention_mask": mask, "use_cache": True})

    def _run_decoder(self, branch: Branch, context: dict[str, Any]) -> None:
        ids = torch.tensor([(self.start_token, *branch.answer[:-1])], device=self.device)
        output = self.model(decoder_input_ids=ids, output_attentions=branch.is_read, **context)
        for number, rows in branch.reads_among(branch.tail):
            # The decoder's first step stands for any row that lies in the prompt.
            _record_step(branch, number, output.cross_attentions, max(rows.start - branch.last_query, 0))
        branch.record_logits(branch.tail, output.logits[0])
        while branch.has_more_to_decode(traits.end_of_text(self.model)):
            ids = torch.tensor([branch.decoded[-1:]], device=self.device)
            cache = output.past_key_values
            output = self.model(
                decoder_input_ids=ids, past_key_values=cache, output_attentions=branch.is_watched, **context
            )
            if branch.is_watched:
                _record_step(branch, len(branch.decoded), output.cross_attentions, 0)
            branch.record_logits(branch.tail, output.logits[0])


def _record_step(branch: Branch, read: int, cross_attentions: Sequence[torch.Tensor], row: int) -> None:
    """Write one row of the decoder's cross-attention on the branch, as one of its reads."""
    patterns = torch.stack([layer[0, :, row].float().cpu() for layer in cross_attentions]).numpy()
    branch.add_patterns(read, range(len(patterns)), patterns)
