"""A formula drawn as its tree of operations."""

from typing import Any, NamedTuple

from sklearn.utils.validation import check_is_fitted

from mars.explain.report import output_index
from mars.expressions.node import Node, walk
from mars.plot.axes import new_axes, plain
from mars.tables import Schema

MAX_NODES = 400
_SIGNS = {"add": "+", "sub": "−", "neg": "−", "mul": "×", "div": "÷", "pow": "^"}
_COLORS = {"column": "#cfe3f5", "const": "#fde5c5"}
_FONT_SIZE = 10
_INCHES_PER_LETTER = 0.095


class _Box(NamedTuple):
    x: float
    depth: int
    text: str
    op: str
    children: tuple[float, ...]  # their x


def tree(estimator: Any, *, output: Any = None, ax: Any = None) -> Any:
    """Draw a fitted equation, on the link scale, as a tree of at most 400 nodes.

    Parameters
    ----------
    estimator : any fitted estimator of this package
    output : class label or int, optional
        Which of several classes or responses to show.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    check_is_fitted(estimator)
    model = estimator.model_
    root = model.equation.expressions()[output_index(model, output)]
    if (size := sum(1 for _ in walk(root))) > MAX_NODES:
        raise ValueError(
            f"The equation has {size} nodes, and a tree is legible up to {MAX_NODES}. "
            "Print its summary() instead."
        )
    boxes: list[_Box] = []
    width = _place(root, model.schema, 0.0, 0, boxes)
    depth, inches = max(box.depth for box in boxes), width * _INCHES_PER_LETTER
    ax = new_axes(ax, figsize=(max(inches + 0.3, 3), 0.65 * depth + 1))
    ax.set(xlim=(0, width), ylim=(depth + 0.5, -0.5))
    ax.set_axis_off()
    font = _FONT_SIZE * min(1, 1.2 * ax.bbox.width / ax.figure.dpi / inches)
    for box in boxes:
        for x in box.children:
            ax.plot([box.x, x], [box.depth, box.depth + 1], color="0.6", linewidth=1)
        frame = {"boxstyle": "round,pad=0.35", "fc": _COLORS.get(box.op, "white"), "ec": "0.4"}
        ax.text(box.x, box.depth, box.text, ha="center", va="center", size=font, bbox=frame)
    return ax


def _place(node: Node, schema: Schema, left: float, depth: int, boxes: list[_Box]) -> float:
    """Add the boxes of a subtree, its root last. Return its right edge, in letters."""
    text, right, children = _label(node, schema), left, []
    for arg in node.args:
        right = _place(arg, schema, right, depth + 1, boxes)
        children.append(boxes[-1].x)
    right = max(right, left + len(text) + 2.5)
    x = (children[0] + children[-1]) / 2 if children else (left + right) / 2
    boxes.append(_Box(x, depth, text, node.op, tuple(children)))
    return right


def _label(node: Node, schema: Schema) -> str:
    if node.op == "column":
        return plain(schema.names[node.value])
    return f"{node.value:.5g}" if node.op == "const" else _SIGNS.get(node.op, node.op)
