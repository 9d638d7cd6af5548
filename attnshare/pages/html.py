"""Fill in the HTML templates. Every value is escaped, and a page loads nothing from anywhere."""

import base64
import hashlib
from importlib.resources import files
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from attnshare.output import write_file
from attnshare.writing_systems import SURROGATE

TEMPLATES = Environment(
    loader=PackageLoader("attnshare.pages"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
)


def script_named(name: str) -> str:
    return (files("attnshare.pages") / "templates" / name).read_text(encoding="utf-8")


def script_hash(script: str) -> str:
    """Give the value by which a page's security policy allows this script, and no other."""
    return f"sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}"


def render_page(template: str, **values: object) -> str:
    return SURROGATE.sub("\ufffd", TEMPLATES.get_template(template).render(**values))


def write_page(template: str, out: Path, **values: object) -> Path:
    return write_file(out, render_page(template, **values))
