"""Decoding with drafts against transformers and llama.cpp, and one step against the time to read the weights."""

import json
import shutil
import subprocess
import time
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import torch
from transformers import LlamaConfig

from attnshare.model.model import Model
from attnshare.prompt import Prompt
from experiments.benchmark.generation import HEADS, REPLY_TOKENS, never_ending_model, ours, theirs
from experiments.benchmark.models import random_model
from experiments.benchmark.speed import ratio, seconds
from experiments.random_models import VOCAB, tiny_tokenizer

PASSAGE = (
    "The Kesmar bridge was designed by Ilse Varn, who had trained as a shipwright in the harbour town of Oddel. It "
    "crosses the river Tessel in five arches of grey limestone, and was opened to carts in the wet spring of 1871. "
    "Its tolls paid for a school, two wells and the lamps of the market square, until the council gave them up in 1904."
)


def _prompts(model: Model) -> dict[str, Prompt]:
    quoting = [
        {"role": "user", "content": f"{PASSAGE}\n\nRepeat that passage word for word."},
        {"role": "assistant", "content": "The Kesmar bridge was"},
    ]
    free = [{"role": "user", "content": "Write a short story about a lighthouse keeper."}]
    return {
        "a reply that quotes its prompt": model.prompt(quoting, spans={"needle": "Ilse Varn"}),
        "a reply that quotes nothing": model.prompt(free, spans={"needle": "lighthouse"}),
    }


def decoding() -> Iterator[str]:
    model = never_ending_model()
    prompts = _prompts(model)
    for name, prompt in prompts.items():
        our_work = partial(ours, model, [prompt])
        yield ratio(f"{name}, against generate", partial(theirs, model, prompt, "sdpa"), our_work)
        with_lookup = partial(theirs, model, prompt, "sdpa", prompt_lookup_num_tokens=10)
        yield ratio(f"{name}, against prompt_lookup_num_tokens=10", with_lookup, our_work)
    yield from _llama_cpp(model, prompts)
    yield _one_step(model, prompts["a reply that quotes nothing"])


def _one_step(model: Model, prompt: Prompt) -> str:
    """Time steps without drafts. The weights are read once by a sum over each, on the same threads."""
    weights = list(model.engine.model.parameters())
    with torch.inference_mode():
        reading = min(seconds(lambda: [weight.sum() for weight in weights]) for _ in range(5))
    prefill = min(seconds(partial(model.read, prompt.with_decoding(most_tokens=1))) for _ in range(3))
    with patch("attnshare.engine.branch.Branch.draft", return_value=()):
        step = (min(seconds(partial(ours, model, [prompt])) for _ in range(3)) - prefill) / (REPLY_TOKENS - 1)
    return f"one step: {1000 * step:.1f} ms, which is {step / reading:.2f} x the time to read the weights once"


def host_step() -> Iterator[str]:
    """Time a step of a model that has many layers and next to no arithmetic, on one thread and without drafts."""
    shape = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "num_key_value_heads": 1}
    config = LlamaConfig(vocab_size=VOCAB, num_hidden_layers=30, eos_token_id=None, **shape)
    model, threads = random_model(config, tiny_tokenizer()).model, torch.get_num_threads()
    model.prompt_tokenizer.end_of_turn = frozenset()
    ids = np.random.default_rng(0).integers(3, VOCAB, (64, 32)).tolist()
    prompts = [Prompt("p", tuple(own), {"a": (range(4, 12),)}) for own in ids]

    def processor_seconds(some: list[Prompt], n_tokens: int) -> float:
        start = time.process_time()
        model.generate(some, n_tokens, heads=HEADS)
        return time.process_time() - start

    torch.set_num_threads(1)
    with patch("attnshare.engine.branch.Branch.draft", return_value=()):
        for some in (prompts[:1], prompts):
            many, one = (min(processor_seconds(some, n_tokens) for _ in range(5)) for n_tokens in (33, 1))
            yield f"a step's host time, with replies {len(some)}: {1000 * (many - one) / 32:.1f} ms"
    torch.set_num_threads(threads)


def _llama_cpp(model: Model, prompts: dict[str, Prompt]) -> Iterator[str]:
    """Time llama.cpp's own benchmark on the same weights, precision, threads and numbers of tokens."""
    program = shutil.which("llama-bench")
    if not program or not find_spec("gguf") or model.engine.model.device.type != "cpu":
        yield "llama.cpp: skipped, as that needs llama-bench on the PATH, the package gguf, and a CPU"
        return
    with TemporaryDirectory() as folder:
        path = Path(folder) / "model.gguf"
        _write_gguf(model, path)
        for name, prompt in prompts.items():
            flags = f"-p 0 -n 0 -pg {len(prompt.ids)},{REPLY_TOKENS} -t {torch.get_num_threads()} -r 3 -o json"
            output = subprocess.run([program, "-m", path, *flags.split()], capture_output=True, check=True).stdout
            taken = min(json.loads(output)[0]["samples_ns"]) / 1e9
            our_time = min(seconds(partial(ours, model, [prompt])) for _ in range(3))
            yield f"{name}, against llama.cpp: {taken / our_time:.2f} x (the best of 3 rounds each)"


def _write_gguf(model: Model, path: Path) -> None:
    """Write a Llama's weights for timing alone: there is no tokenizer, and the rotary order is left as it is."""
    import gguf

    config, writer = model.engine.model.config, gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_vocab_size(config.vocab_size)
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in model.engine.model.named_parameters():
        writer.add_tensor(str(names.get_name(name, try_suffixes=(".weight",))), weight.detach().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
