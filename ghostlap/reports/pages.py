"""Pages of HTML that need nothing else: no script, no link, and every picture inside them."""

import base64
from functools import cache
from pathlib import Path

import jinja2

from ghostlap.files import writing


def render(template: str, **values: object) -> str:
    """A file from the folder `templates`, filled in, as a notebook's cell can hold it. All text is escaped."""
    return _environment().get_template(template).render(**values)


def save_page(content: str, title: str, path: Path) -> None:
    """`content` comes from `render`."""
    page = render("page.html", title=title, content=content)
    with writing(path) as scratch:
        scratch.write_text(page, encoding="utf-8", errors="replace")


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters["data_url"] = lambda data, kind: f"data:image/{kind};base64,{base64.b64encode(data).decode()}"
    return environment
