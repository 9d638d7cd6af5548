"""Work out from a record the commands that measured it. They name no file of the user's, since a card is published."""

import json
import math
import shlex
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from attnshare.cache_policy import RANDOM_HEADS
from attnshare.results.folder import RunRecord
from attnshare.tasks import TASKS
from attnshare.variant import BESIDE

FLAGS = ("kind", "lengths", "conditions", "filler", "needles", "rivals", "trials", "seed", "max_new_tokens")
UNTOLD = ("task", "attention", "data", "keep_outputs", "chat_template")  # these need no flag, or have one of their own
OF_MODEL = ("dtype", "think", "chat_args", "config")
HOW_MANY = ("trials", "total_trials", "attention", "keep_outputs")  # these change no trial


def settings_of(records: Iterable[RunRecord], name: str) -> dict[str, Any]:
    """Give the settings under which one variant was measured. They are empty if no record has it."""
    for record in records:
        if facts := record["models"].get(name):
            settings = _defaults(record) | record["experiment"] | facts.get("counts", {})
            untold = (*HOW_MANY, "lengths") if "seconds" in facts else HOW_MANY  # a profile chooses its own lengths
            return {key: settings[key] for key in settings if key not in untold} | {
                key: facts.get(key) for key in OF_MODEL
            }
    return {}


def _defaults(record: RunRecord) -> dict[str, Any]:
    task = TASKS.get(record["experiment"].get("task"))
    return task.default_settings() if task else {}


def measured_by(record: RunRecord) -> Iterator[str]:
    by_model: dict[str, list[Mapping[str, Any]]] = {}
    for facts in record["models"].values():
        by_model.setdefault(facts["model"], []).append(facts)
    for model, variants in by_model.items():
        settings = record["experiment"] | variants[0].get("counts", {})
        own = {key for key, value in _defaults(record).items() if settings.get(key, value) != value}
        is_changed = any(facts.get(key) for facts in variants for key in ("ablate", "hooks", "config"))
        if "seconds" in variants[0]:
            minutes = math.ceil(sum(facts.get("seconds", 0) for facts in variants) / 60)
            words = [
                "profile",
                model,
                *_flags({"minutes": minutes, "kind": settings["kind"], "seed": settings["seed"]}),
            ]
        elif settings["task"] in ("needle", "examples") and own <= {*FLAGS, *UNTOLD} and not is_changed:
            words = ["probe", model, *(["--data", "DATA"] if settings.get("data") else [])]
            words += _flags({key: settings.get(key) for key in FLAGS})
        else:
            yield "attnshare run EXPERIMENT.toml  # with the settings that the results' run.json records"
            continue
        words += ["--chat-template"] if settings.get("chat_template") else []
        yield shlex.join(["attnshare", *words, *_variant_flags(variants)])


def _variant_flags(variants: list[Mapping[str, Any]]) -> list[str]:
    listed = {key: [facts[key] for facts in variants if facts.get(key)] for key in (*BESIDE, "think")}
    listed["cache"] = [name for name in listed["cache"] if not name.startswith(RANDOM_HEADS)]
    if listed["think"] and len(listed["think"]) < len(variants):
        listed["think"].insert(0, 0)
    words = _flags({"dtype": variants[0].get("dtype"), "revision": variants[0].get("asked_revision"), **listed})
    for key, value in (variants[0].get("chat_args") or {}).items():
        words += ["--chat-arg", f"{key}={json.dumps(value)}"]
    return words


def _flags(settings: Mapping[str, Any]) -> list[str]:
    words = []
    for key, value in settings.items():
        if value:
            values = dict.fromkeys(value if isinstance(value, list) else [value])
            words += [f"--{key.replace('_', '-')}", ",".join(map(str, values))]
    return words
