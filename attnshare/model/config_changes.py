"""Apply a user's changes to a model's config, and refuse a change that would leave the model as it is.

transformers ignores a key that it does not know, and derives some values from others only when a config is built. A
change that had no effect would store the unchanged model under a variant's name.
"""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

from transformers.modeling_rope_utils import RopeParameters

from attnshare.errors import AttnshareError, suggest

ROPE_TABLES = ("rope_parameters", "rope_scaling")
WITHOUT_SCALING = {"rope_type", "rope_theta", "partial_rotary_factor"}  # all that the default kind of RoPE reads


def apply_changes(name: str, config: Any, changes: Mapping[str, Any]) -> None:
    """Change the config of the model `name` in place."""
    text = config.get_text_config()
    old_rope = getattr(text, "rope_parameters", None) or {}
    rope = dict(old_rope)
    others = {}
    for key, value in changes.items():
        if key in ROPE_TABLES and isinstance(value, Mapping):
            rope = _changed_rope(name, rope, value)
        elif key in rope:
            rope = _changed_rope(name, rope, {key: value})
        elif key in vars(text) or key in text.attribute_map:
            others[text.attribute_map.get(key, key)] = value
        else:
            known = [known_key for known_key in (*vars(text), *rope) if not known_key.startswith("_")]
            raise AttnshareError(f"The config of {name} has no key {key!r}. {suggest(key, known)}")
    if others:
        _set_with_derived_values(name, text, others)
    if rope != old_rope:
        text.rope_parameters = rope
    if getattr(text, "rope_parameters", None):
        text.standardize_rope_params()
        text.validate_rope()


def _set_with_derived_values(name: str, text: Any, changes: Mapping[str, Any]) -> None:
    """Build the config anew with and without the changes, and copy over every value that differs."""
    settings = text.to_dict()
    if "layer_types" in settings:
        without_types = {key: value for key, value in settings.items() if key != "layer_types"}
        if getattr(type(text)(**deepcopy(without_types)), "layer_types", None) == settings["layer_types"]:
            settings = without_types  # they follow from other keys, so they must follow the changes too
    before = vars(type(text)(**deepcopy(settings)))
    after = vars(type(text)(**deepcopy(settings | dict(changes))))
    for key, value in after.items():
        if key in changes or value != before.get(key):
            setattr(text, key, value)

    for key, value in changes.items():
        if value and not after.get(key):
            raise AttnshareError(
                f"{key}={value} would change nothing in {name}: another key of its config turns it off."
            )
    layer_types = after.get("layer_types")
    wants_window = changes.get("sliding_window") or changes.get("use_sliding_window")
    if wants_window and layer_types and "sliding_attention" not in layer_types:
        raise AttnshareError(
            f"A sliding window would change nothing in {name}, since none of its layers slides. "
            "Set max_window_layers or layer_types too."
        )


def _changed_rope(name: str, old: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Merge changes into RoPE settings, which are either the model's own or a table for each type of layer."""
    if any(isinstance(value, dict) for value in old.values()):
        if not set(changes) <= set(old) or not all(isinstance(value, Mapping) for value in changes.values()):
            raise AttnshareError(f"{name} has RoPE settings for each of {', '.join(old)}. Name one.")
        return {**old, **{kind: _changed_rope(name, old[kind], changes[kind]) for kind in changes}}

    changes = {"rope_type" if key == "type" else key: value for key, value in changes.items()}
    known = [*RopeParameters.__annotations__, *old]
    for key in changes:
        if key not in known:
            raise AttnshareError(f"RoPE has no setting named {key!r}. {suggest(key, known)}")
    rope = {**old, **changes}
    kind = rope.get("rope_type") or "default"
    if kind == "default" and (unread := sorted(set(changes) - set(old) - WITHOUT_SCALING)):
        raise AttnshareError(
            f"{unread[0]} would change nothing in {name}, whose RoPE is not scaled. "
            'Give a rope_type too, such as "linear" or "yarn".'
        )
    if kind == "dynamic" and set(changes) & {"rope_type", "factor"}:
        raise AttnshareError(
            f"Dynamic RoPE would change nothing in {name}: it acts only past the window, where prompts are refused. "
            'Use the rope_type "yarn" or "linear".'
        )
    return rope
