"""A page as one HTML file that needs nothing else, and runs no script."""

from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from markupsafe import Markup

from fairtrial.report.console import printable
from fairtrial.report.page.document import Page


def to_html(page: Page, *, whole: bool = True) -> str:
    """Unless `whole`, a fragment for a notebook, whose styles reach nothing outside it."""
    return _template().render(page=page, whole=whole)


@cache
def _template() -> Template:
    environment = Environment(
        loader=PackageLoader("fairtrial.report.page", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: value if isinstance(value, Markup) else printable(value),
    )
    return environment.get_template("page.html")
