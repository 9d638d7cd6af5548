"""Fill in the HTML templates. Every value is escaped, and a page loads nothing from anywhere."""

from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from attnshare.output import write_file
from attnshare.writing_systems import SURROGATE

TEMPLATES = Environment(
    loader=PackageLoader("attnshare.pages"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
)


def render_page(template: str, **values: object) -> str:
    return SURROGATE.sub("\ufffd", TEMPLATES.get_template(template).render(**values))


def write_page(template: str, out: Path, **values: object) -> Path:
    return write_file(out, render_page(template, **values))
