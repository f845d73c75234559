"""Figures as small SVG elements, of which many can stand in one HTML page."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from threading import Lock
from typing import Any
from xml.etree import ElementTree

from mars.extras import require

_POINTS_AN_INCH = 72
_INCHES = 4.4, 3.1  # shown at about this size on a phone, and three abreast on a desk
_AXES = 0.17, 0.14, 0.79, 0.76  # left, bottom, width and height, with room for usual labels
_BESIDE_SECOND_SCALE = 0.17, 0.14, 0.68, 0.76
_MARGIN = 4.0  # points around labels that need more
_STYLE = {"svg.fonttype": "none", "font.size": 9.5, "axes.spines.top": False}
_REFERENCE = re.compile(r"(?<=^#).+|(?<=^url\(#).+(?=\)$)")
_FINE_DIGITS = re.compile(r"(?<=\.\d\d)\d+")  # of a point, which no screen or printer shows
_FONT = re.compile(r"font-family: [^;]*;? ?")  # the page sets one for all
_STYLE_LOCK = Lock()


@contextmanager
def page_style() -> Iterator[None]:
    """Set aside the user's settings while a page is drawn. Matplotlib has one set a process."""
    style = require("matplotlib.style", "plot")
    with _STYLE_LOCK, style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s)Glyph .* missing from")  # the browser has more fonts
        yield


def panel(**options: Any) -> Any:
    """Return the axes of a new figure, of which pyplot knows nothing."""
    figure = require("matplotlib.figure", "plot").Figure(_INCHES, _POINTS_AN_INCH, frameon=False)
    return figure.add_axes(_AXES, **options)


def inline_svg(ax: Any, prefix: str, description: str) -> str:
    """Write the figure of some axes. Its ids start with `prefix`, and are the same each time."""
    if ax.child_axes:
        ax.set_position(_BESIDE_SECOND_SCALE)
    ax.figure.savefig(file := BytesIO(), format="svg")
    root = ElementTree.fromstring(file.getvalue())
    for parent in list(root.iter()):
        # HTML implies the namespaces. A style sheet would apply to the whole page.
        parent.tag = parent.tag.rpartition("}")[2]
        parent[:] = [each for each in parent if not each.tag.endswith(("}metadata", "}style"))]
    ids: dict[str, str] = {}

    def renamed(match: re.Match[str]) -> str:
        return ids.setdefault(match[0], f"{prefix}-{len(ids)}")

    for element in root.iter():
        own = element.attrib = {k.rpartition("}")[2]: v for k, v in element.attrib.items()}
        for key in filter(own.get, ("href", "clip-path")):
            own[key] = _REFERENCE.sub(renamed, own[key])
        for key in filter(own.get, ("d", "x", "y", "transform")):
            own[key] = " ".join(_FINE_DIGITS.sub("", own[key]).split())
        if "style" in own:
            own["style"] = _FONT.sub("", own["style"])
        element.tail, element.text = None, element.text if element.tag == "text" else None
    for element in root.iter():
        if (name := element.attrib.pop("id", None)) in ids:
            element.set("id", ids[name])
    root.attrib = {"viewBox": _view_box(ax), "role": "img", "aria-label": description}
    return ElementTree.tostring(root, encoding="unicode")


def _view_box(ax: Any) -> str:
    """Return the drawn figure's frame, grown to hold its labels.

    A layout engine would take twice as long as drawing, and shrink the plot under long labels.
    """
    labels = [each.yaxis.label for each in (ax, *ax.child_axes)]
    labels += [ax.xaxis.label, *(each for each in ax.get_xticklabels() if each.get_rotation())]
    frame = ax.figure.bbox
    box = frame.union([frame, *(label.get_window_extent().padded(_MARGIN) for label in labels)])
    return f"{box.x0:.0f} {frame.height - box.y1:.0f} {box.width:.0f} {box.height:.0f}"
