"""Self-contained HTML pages. Every value is escaped, and a page may load nothing from anywhere."""

from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from attnshare.files import writing


def write_page(template: str, out: Path, **values: object) -> Path:
    environment = Environment(
        loader=PackageLoader("attnshare"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    page = environment.get_template(template).render(**values)
    with writing(out):
        out.parent.mkdir(parents=True, exist_ok=True)
        out.write_text(page, encoding="utf-8")
    return out
