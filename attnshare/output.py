"""Self-contained HTML pages. Every value is escaped, and a page may load nothing from anywhere."""

from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from attnshare.readers.files import SURROGATE, writing


def rendered(template: str, **values: object) -> str:
    environment = Environment(
        loader=PackageLoader("attnshare"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    return SURROGATE.sub("\ufffd", environment.get_template(template).render(**values))


def write_page(template: str, out: Path, **values: object) -> Path:
    page = rendered(template, **values)
    with writing(out):
        out.parent.mkdir(parents=True, exist_ok=True)
        out.write_text(page, encoding="utf-8")
    return out
