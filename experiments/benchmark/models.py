"""The models that are timed, on the device and in the dtype that a user gets by default."""

import os
from dataclasses import replace

import torch
from transformers import AutoModelForCausalLM

from attnshare.engine.loading import resolve
from attnshare.engine.placement import Placement
from attnshare.sweep.worker import Worker


def open_worker(name: str) -> Worker:
    """With RANDOM_WEIGHTS=1 only the config and tokenizer are fetched. Nothing timed depends on the weights' values."""
    worker = Worker.open(name, Placement())
    if os.environ.get("RANDOM_WEIGHTS") != "1":
        return worker
    device, dtype = resolve(worker.placement)
    with torch.device(device):
        model = AutoModelForCausalLM.from_config(worker.checkpoint.config, dtype=getattr(torch, dtype))
    return replace(worker, checkpoint=replace(worker.checkpoint, loaded=model))
