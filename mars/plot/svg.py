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

_INCHES = 4.2, 3.2  # shown at about this size on a phone, and three abreast on a desk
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


def panel() -> Any:
    """Return the axes of a new figure, of which pyplot knows nothing."""
    figure = require("matplotlib.figure", "plot").Figure(_INCHES, layout="constrained")
    return figure.add_subplot()


def inline_svg(ax: Any, prefix: str, description: str) -> str:
    """Write the figure of some axes. Its ids start with `prefix`, and are the same each time."""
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
        for key in {"href", "clip-path"} & own.keys():
            own[key] = _REFERENCE.sub(renamed, own[key])
        for key in {"d", "x", "y", "transform"} & own.keys():
            own[key] = " ".join(_FINE_DIGITS.sub("", own[key]).split())
        if "style" in own:
            own["style"] = _FONT.sub("", own["style"])
        element.tail, element.text = None, element.text if element.tag == "text" else None
    for element in root.iter():
        if (name := element.attrib.pop("id", None)) in ids:
            element.set("id", ids[name])
    root.attrib = {"viewBox": root.attrib["viewBox"], "role": "img", "aria-label": description}
    return ElementTree.tostring(root, encoding="unicode")
