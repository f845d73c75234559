"""A model as LaTeX, for math mode with amsmath."""

from collections.abc import Iterator

from mars.export.latex_splines import SplineLatex, level_set, place
from mars.export.latex_writer import LatexWriter, escaped_text
from mars.export.plan import Limits, Plan
from mars.export.readable import Training, bare, check_digits
from mars.expressions.node import Node, const, leaf_indices
from mars.model import Model
from mars.spline_equation import SplineEquation
from mars.stats.links import LARGEST_EXPONENT

_UNITS = {
    "datetime": "seconds since 1970-01-01 UTC",
    "duration": "seconds",
    "time": "seconds since midnight",
}
_SHORT = 6  # digits: in a definition, such a number is a constant like 365.25, and is not rounded


def to_latex(
    model: Model,
    output: str = "mean",
    digits: int | None = None,
    limits: Limits | None = None,
    training: Training | None = None,
) -> str:
    """Write the model as an `aligned` block: the equation, then the rules that it needs."""
    check_digits(digits)
    plan = Plan(model, output, limits, inline=False)
    is_direct = all(result.op == "eta" for result in plan.results)  # no link stands between
    names = _names(model, plan, r"\hat{y}" if is_direct and output == "mean" else r"\eta")
    writer = LatexWriter(plan, names, digits)
    if isinstance(model.equation, SplineEquation):
        splines = SplineLatex(model.equation, writer, training)
        sums = [splines.sum(k) for k in range(len(names))]
        used, in_seconds, rules = splines.used, splines.in_seconds, splines.rules()
    else:
        sums = [writer.rows(eta) for eta in plan.etas]
        used = in_seconds = leaf_indices("column", *plan.etas)
        rules = []
    lines = [f"{name} &= {code}" for name, code in zip(names, sums, strict=True)]
    if not is_direct:
        lines += _results(model, output, writer)
    lines += _columns(LatexWriter(plan, names, digits, _SHORT), used, in_seconds)
    lines += rules
    for j, ends in (limits or {}).items():
        column = plan.schema.columns[j]
        allowed = (
            level_set(column, range(len(column.levels)))
            if column.has_levels
            else r"\left[{}, {}\right]".format(*(place(writer, column, end) for end in ends))
        )
        lines.append(rf"{escaped_text(column.name)} &\in {allowed}")
    return "\\begin{aligned}\n" + " \\\\\n".join(lines) + "\n\\end{aligned}"


def _names(model: Model, plan: Plan, symbol: str) -> list[str]:
    """Give the symbol a subscript for each class or response, if there are several."""
    if len(plan.etas) == 1:
        return [symbol]
    if model.classes is None:
        return [f"{symbol}_{{{k + 1}}}" for k in range(len(plan.etas))]
    return [f"{symbol}_{{{escaped_text(str(label))}}}" for label in model.classes]


def _results(model: Model, output: str, writer: LatexWriter) -> list[str]:
    """Write what follows from the sums: the inverse link, or the likeliest class."""
    plan = writer.plan
    if model.class_order:
        return _cumulative(model, output, writer)
    if model.classes is not None and len(plan.etas) > 1:
        if output == "class":
            return [r"\hat{y} &= \operatorname*{arg\,max}_k \eta_k"]
        return [r"P(y = k) &= \frac{\exp(\eta_k)}{\sum_j \exp(\eta_j)}"]
    names = _names(model, plan, r"\hat{y}")
    if model.classes is not None and output == "mean":
        names = [f"P(y = {escaped_text(str(model.classes[-1]))})"]
    results = (writer.write(_unguarded(result)) for result in plan.results)
    return [f"{name} &= {code}" for name, code in zip(names, results, strict=True)]


def _cumulative(model: Model, output: str, writer: LatexWriter) -> list[str]:
    """Write the chance of each ordered class or a lower one."""
    lines = [r"P(y \le k) &= \frac{1}{1 + \exp(\eta - \theta_k)}"]
    for label, value in zip(model.class_order, model.family.thresholds, strict=False):
        lines.append(rf"\theta_{{{escaped_text(str(label))}}} &= {writer.write(const(value))}")
    lines.append("y &: " + " < ".join(escaped_text(str(label)) for label in model.class_order))
    return lines + [r"\hat{y} &= \operatorname*{arg\,max}_k P(y = k)"] * (output == "class")


def _unguarded(node: Node) -> Node:
    """On paper, an exponent cannot overflow."""
    if node.op == "min" and node.args[1] == const(LARGEST_EXPONENT):
        return node.args[0]
    return node._replace(args=tuple(map(_unguarded, node.args)))


def _columns(writer: LatexWriter, used: set[int], in_seconds: set[int]) -> Iterator[str]:
    """Define each derived column once, and give the units of the times that are read as numbers."""
    columns, read = writer.plan.schema.columns, set[int]()
    for j in reversed(range(len(columns))):  # a formula reads only earlier columns
        if (j in used or j in read) and (formula := columns[j].formula):
            read |= leaf_indices("column", formula)
    for j in sorted(used | read):
        column, name = columns[j], escaped_text(columns[j].name)
        if column.formula and column.is_score:
            yield f"{name} &= {writer.rows(bare(column.formula))}"
        elif column.formula and j not in writer.plan.schema.generated:
            line = f"{name} &= {writer.rows(column.formula)}"
            if column.has_levels:
                line += rf",\ \text{{with 0 for }} {escaped_text(column.format(0))}"
            yield line
    for j in sorted(in_seconds | read):
        if unit := _UNITS.get(columns[j].kind):
            yield rf"{escaped_text(columns[j].name)} &\ \text{{is in {unit}}}"
