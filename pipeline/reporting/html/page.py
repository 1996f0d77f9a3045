"""An HTML document and its elements. Every value is escaped unless it is an `Html`."""

import re
from collections.abc import Iterable, Sequence
from html import escape
from importlib.resources import files

_HEAD = (
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"""
)


class Html(str):
    """Markup that is already escaped."""


def join_html(*children: object) -> Html:
    return Html("".join(child if isinstance(child, Html) else _escape_text(child) for child in children))


def render_element(tag: str, *children: object, **attributes: object) -> Html:
    """`class_` becomes `class`, `text_anchor` becomes `text-anchor`, and a None attribute is omitted."""
    attribute_text = "".join(
        f' {name.rstrip("_").replace("_", "-")}="{_escape_text(value)}"'
        for name, value in attributes.items()
        if value is not None
    )
    return Html(f"<{tag}{attribute_text}>{join_html(*children)}</{tag}>")


def _escape_text(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.5g}"
    return escape("".join(char if char.isprintable() or char.isspace() else "�" for char in str(value)))


def render_page(title: str, *content: object) -> str:
    """Render a complete document, which declares the UTF-8 encoding."""
    style = Html(files(__package__).joinpath("page.css").read_text(encoding="utf-8"))
    head = render_element("head", Html(_HEAD), render_element("title", title), render_element("style", style))
    body = render_element("body", render_element("main", render_element("h1", title), *content))
    return f"<!doctype html>\n{render_element('html', head, body, lang='en')}\n"


def render_section(heading: str, *content: object, level: int = 2) -> Html:
    return render_element("section", render_element(f"h{level}", heading, id=_format_anchor_id(heading)), *content)


def render_table_of_contents(headings: Iterable[str]) -> Html:
    links = (render_element("a", heading, href=f"#{_format_anchor_id(heading)}") for heading in headings)
    return render_element("nav", *links)


def render_paragraph(*content: object) -> Html:
    return render_element("p", *content)


def render_bullet_list(items: Iterable[object]) -> Html:
    return render_element("ul", *(render_element("li", item) for item in items))


def render_table(header: Sequence[object], rows: Iterable[Sequence[object]], groups: Sequence[str] = ()) -> Html:
    """The first cell of a row is its header. `groups` are headers that span the other columns equally."""
    group_cells = [render_element("th", group, colspan=(len(header) - 1) // len(groups)) for group in groups]
    head = [render_element("tr", render_element("th"), *group_cells)] if groups else []
    head.append(render_element("tr", *(render_element("th", name, scope="col") for name in header)))
    body = (
        render_element("tr", render_element("th", name, scope="row"), *(render_element("td", cell) for cell in cells))
        for name, *cells in rows
    )
    table = render_element("table", render_element("thead", *head), render_element("tbody", *body))
    return render_element("div", table, class_="table")


def render_figure(caption: object, *charts: Html) -> Html:
    body = render_element("div", *charts, class_="charts")
    return render_element("figure", render_element("figcaption", caption), body)


def _format_anchor_id(heading: str) -> str:
    return re.sub(r"\W+", "-", heading.lower()).strip("-")
