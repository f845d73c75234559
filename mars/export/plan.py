"""What an export has to compute, in no particular language."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from mars.expressions.node import Node, apply, column, const, substitute, walk
from mars.model import Model
from mars.tables import Column, Schema
from mars.tables.column import Level, as_level

# The columns that must stay in a range, by index. For levels, it means that none may be unseen.
Limits = Mapping[int, tuple[float, float]]


class Plan:
    """Trees with two operations beyond those of `Node`.

    "eta" is the tree `etas[value]`. "argmax" is the label in `value` at the place of the first
    largest argument. Derived columns are written by their formulas, unless `inline` is false.
    """

    def __init__(
        self,
        model: Model,
        output: str,
        limits: Limits | None,
        add_offset: bool = False,
        inline: bool = True,
    ) -> None:
        self.schema, columns = model.schema.given if inline else model.schema, model.schema.columns
        self.has_offset = model.has_offset or add_offset
        self.etas = model.equation.expressions()  # on the link scale
        if self.schema is not model.schema:
            self.etas = tuple(_from_sources(eta, model.schema) for eta in self.etas)
        if self.has_offset:
            self.etas = tuple(apply("add", eta, Node("offset")) for eta in self.etas)
        self.results = _results(model, len(self.etas), output)
        self.single = model.flat and len(self.results) == 1  # so the result is not a list of one
        self.reuses_etas = len(self.etas) > 1 or (output != "link" and bool(model.class_order))
        # Positive where a row lies beyond a limit, and so has no result.
        tests = [_out_of_range(j, columns[j], *ends) for j, ends in (limits or {}).items()]
        self.outside = apply("add", *tests) if tests else None
        self.used = _columns_read_by("column", walk(*self.etas, *tests))
        # The columns whose levels the model tells apart. No other's labels may be written.
        self.labelled = _columns_read_by("lookup", walk(*self.etas, *tests))
        # The columns that have no rule for missing values.
        bare = walk(*self.etas, skip=("fill", "missing", "lookup"))
        self.required = [columns[j] for j in _columns_read_by("column", bare)]

    def column_of(self, node: Node) -> Column:
        """Return the column that a node reads through its first argument."""
        return self.schema.columns[_column_index(node)]

    def level_groups(self, node: Node) -> dict[float, list[Level]]:
        """Group the levels of a "lookup" by value, leaving out those that equal an unseen one."""
        groups = defaultdict(list)
        for level, value in zip(self.column_of(node).levels, node.value, strict=False):
            if value != node.value[-1]:
                groups[float(value)].append(level)
        return groups

    def shaped[Written](self, results: list[Written]) -> Written | list[Written]:
        return results[0] if self.single else results

    def offset_name(self, given: str | None) -> str:
        """Name the offset, so that by default no column is taken for it."""
        if given is None and self.has_offset and "offset" in self.schema.names:
            raise ValueError("A column of X is called 'offset': name the offset with offset=...")
        return "offset" if given is None else given


def _from_sources(node: Node, schema: Schema) -> Node:
    """Write each derived column by its formula. A season is missing where its date is."""
    if node.op not in ("fill", "missing", "lookup"):
        return node._replace(args=tuple(_from_sources(arg, schema) for arg in node.args))
    index = _column_index(node)
    if (formula := schema.columns[index].formula) is None:
        return node
    if index in schema.generated:  # which fills in its own sources
        return formula
    missing = apply("missing", column(*schema.sources([index])))
    x = substitute(formula, column=[Node("fill", (column(j),), 1.0) for j in range(index)])
    if node.op != "lookup":
        return missing if node.op == "missing" else apply("below", missing, 0.5, x, node.value)
    *values, _ = node.value  # no code is unseen
    tree = const(values[-1])
    for code in reversed(range(len(values) - 1)):
        if values[code] != values[code + 1]:
            tree = apply("below", x, code + 0.5, values[code], tree)
    return tree


def _columns_read_by(op: str, nodes: Iterable[Node]) -> list[int]:
    return sorted({_column_index(node) for node in nodes if node.op == op})


def _out_of_range(index: int, described: Column, low: float, high: float) -> Node:
    raw = column(index)
    if described.has_levels:
        unseen = Node("lookup", (raw,), (*[0.0] * len(described.levels), 1.0))
        return apply("below", apply("missing", raw), 0.5, unseen, 0)
    x = Node("fill", (raw,), float(low))
    return apply("below", x, low, 1, apply("below", high, x, 1, 0))


def _results(model: Model, count: int, output: str) -> tuple[Node, ...]:
    etas = [Node("eta", value=k) for k in range(count)]
    if output == "link":
        return tuple(etas)
    if output == "mean":
        return model.mean_nodes(etas)
    if output == "class" and model.classes is not None:
        scores = model.class_family.score_nodes(etas)
        return (Node("argmax", scores, tuple(map(as_level, model.classes))),)
    raise ValueError(
        f"output must be 'mean', 'link' or, for a classifier, 'class', not {output!r}."
    )


def _column_index(node: Node) -> int:
    return _column_index(node.args[0]) if node.args else node.value


def has_text(described: Column) -> bool:
    """Whether some levels are text, which makes a typed column hold them all as text."""
    return any(isinstance(level, str) for level in described.levels)


def tests_presence(node: Node) -> bool:
    """Whether a "below" takes its first branch just where a column is not missing."""
    return node.args[0].op == "missing" and node.args[1] == const(0.5)
