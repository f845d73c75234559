"""A model as the source of a Python function that needs only NumPy."""

from typing import ClassVar

from mars.export.plan import Limits, Plan
from mars.export.writer import ELEMENTARY, ProgramWriter
from mars.expressions.node import Node
from mars.model import Model
from mars.tables.column import TIME_KINDS

_MODULE = '''\
import numpy as np

COLUMNS = {names!r}


@np.errstate(all="ignore")
def predict(X{offset}):
    """X is a data frame, a dict of columns, or rows with the values in the order of COLUMNS."""
    n_rows, column = _open(X)
{body}


def _open(X):
    if hasattr(X, "keys") or hasattr(X, "columns"):
        labels = X.keys() if hasattr(X, "keys") else getattr(X, "column_names", X.columns)
        keys = {{f"x{{k}}" if isinstance(k, (int, np.integer)) else str(k): k for k in labels}}
        return len(X[next(iter(labels))]), lambda j: X[keys[COLUMNS[j]]]
    rows = X if isinstance(X, np.ndarray) else np.array(X, dtype=object)
    if rows.ndim != 2 or rows.shape[1] != len(COLUMNS):
        raise ValueError(f"X must have shape (rows, {{len(COLUMNS)}}), not {{rows.shape}}.")
    return len(rows), lambda j: rows[:, j]


def _absent(value):
    return value is None or type(value).__name__ == "NAType" or bool(value != value)
'''

_HELPERS = {
    "numbers": """
def _numbers(values):
    values = np.asarray(values)
    if values.dtype == object:
        return np.array([np.nan if _absent(value) else float(value) for value in values])
    return values.astype(float)
""",
    "seconds": """
def _seconds(values):
    def convert(value):
        if _absent(value):
            return np.nan
        if hasattr(value, "total_seconds"):
            return value.total_seconds()
        if hasattr(value, "hour") and not hasattr(value, "year"):
            return value.hour * 3600 + value.minute * 60 + value.second + value.microsecond / 1e6
        if getattr(value, "tzinfo", None):
            value = value.replace(tzinfo=None) - value.utcoffset()
        return _seconds([value if isinstance(value, np.generic) else np.datetime64(value)])[0]

    values = np.asarray(values)
    if values.dtype.kind not in "Mm":
        return np.array([convert(value) for value in values], dtype=float)
    whole = values.astype(values.dtype.kind + "8[s]")
    return whole.astype(np.int64) + (values - whole) / np.timedelta64(1, "s")
""",
    "codes": """
def _codes(values, levels):
    def convert(value):
        if _absent(value):
            return np.nan
        text = value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
        return codes.get(value, codes.get(text, len(levels)))

    codes = {level: code for code, level in enumerate(levels)}
    values = values.to_list() if hasattr(values, "to_list") else np.asarray(values, dtype=object)
    return np.array([convert(value) for value in values], dtype=float)
""",
    "lookup": """
def _lookup(codes, table):
    return np.array(table)[np.nan_to_num(codes, nan=-1).astype(int)]
""",
}


def to_python(model: Model, output: str = "mean", limits: Limits | None = None) -> str:
    """Write a module with `predict(X)`, or `predict(X, offset)` if the model has an offset."""
    plan = Plan(model, output, limits)
    writer = _Python(plan)
    for index in plan.used:
        writer.read(index)
    if plan.outside:
        test = f"if np.any({writer.write(plan.outside)}):"
        writer.statements += [test, '    raise ValueError("A row lies outside the training data.")']
    results = [writer.write(result) for result in plan.results]
    if output != "class":
        results = [f"np.full(n_rows, {code})" for code in results]
    value = results[0] if plan.single else f"np.column_stack([{', '.join(results)}])"
    source = _MODULE.format(
        names=list(plan.schema.names),
        offset=", offset" * plan.has_offset,
        body="\n".join(f"    {line}" for line in [*writer.statements, f"return {value}"]),
    )
    return "\n".join([source, *(_HELPERS[name] for name in sorted(writer.helpers))])


class _Python(ProgramWriter):
    functions: ClassVar[dict[str, str]] = {op: f"np.{op}" for op in ELEMENTARY} | {
        "pow": "np.power",
        "max": "np.maximum",
        "min": "np.minimum",
    }
    templates: ClassVar[dict[str, str]] = {
        "fill": "np.where(np.isnan({0}), {1}, {0})",
        "missing": "np.isnan({}).astype(float)",
        "below": "np.where({} < {}, {}, {})",
    }
    assignment = "{name} = {code}"
    infinity = "np.inf"

    def read(self, index: int) -> None:
        column, code = self.plan.schema.columns[index], f"column({index})"
        if (column.source or column.kind) in TIME_KINDS:
            code = self.helper("seconds", code)
        elif not column.has_levels:
            code = self.helper("numbers", code)
        if column.has_levels:
            levels = list(column.levels) if index in self.plan.labelled else []
            code = self.helper("codes", code, repr(levels))
        self.assign(f"x{index}", f"{code}  # {column.name!r}")

    def op_column(self, node: Node) -> str:
        return f"x{node.value}"

    def op_offset(self, node: Node) -> str:
        return self.helper("numbers", "np.ravel(offset)")

    def op_lookup(self, node: Node) -> str:
        table = ", ".join(map(self.signed, node.value))
        return self.helper("lookup", self.write(node.args[0]), f"[{table}]")

    def op_argmax(self, node: Node) -> str:
        scores = ", ".join(f"np.full(n_rows, {self.write(arg)})" for arg in node.args)
        mixed = ", dtype=object" * (len(set(map(type, node.value))) > 1)
        return f"np.array({list(node.value)!r}{mixed})[np.argmax([{scores}], axis=0)]"
