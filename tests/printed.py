"""Evaluating a spline summary from its text alone, as a reader would.

It also reads the summaries in saved/v1. Rounded corners are not printed, so they count as sharp.
"""

import re

import numpy as np
import pandas as pd

SECONDS = {"year": 31_557_600, "day": 86_400, "hour": 3600, "minute": 60, "second": 1}
ROW = re.compile(r"    ([-+] \S+)((?: per \w+)*) *(?:\* (.*?))?(?: ?\bfor (?:(\S+) = )?(.*))?")
CALENDAR = {"day_of_year": lambda d: d.day_of_year, "weekday": lambda d: d.strftime("%a")}


def evaluate(text, table):
    """Return the sum for each row and output, under the fills and bounds that the text states."""
    equation, _, legend = text.rpartition("\n\n")[0].partition("\nwhere\n")
    reader, sums = _Reader(pd.DataFrame(table), legend), []
    for line in filter(None, equation.splitlines()):
        if not line.startswith(" "):
            intercept = float(line.removesuffix(" + offset").rpartition(" = ")[2])
            sums.append(np.full(len(reader.table), intercept))
        elif not line.startswith("    "):
            heading = line.strip()
        elif line != "    + offset":
            coef, units, factors, name, levels = ROW.fullmatch(line).groups()
            value = float(coef.replace(" ", "")) / np.prod(
                [SECONDS[u] for u in units.split()[1::2]]
            )
            for factor in factors.split(" * ") if factors else ():
                value = value * reader.factor(factor)
            if levels:
                value = value * reader.among(name or heading, levels.split(", "))
            sums[-1] += value
    bounds = re.findall(r"(?:the sum|score of|y\d)[^[\n]*\[(\S+), (\S+)\]", legend)
    for total, ends in zip(sums, bounds, strict=False):
        total.clip(*map(float, ends), out=total)
    return np.column_stack(sums)


class _Reader:
    def __init__(self, table, legend):
        self.inputs = {}
        self.table, self.legend = table, legend
        for date in table.select_dtypes("datetime"):
            for name, cycle in CALENDAR.items():
                table[f"{name}({date})"] = cycle(table[date].dt)

    def among(self, name, levels):
        values = self.table[name]
        is_missing = bool({"missing", "(missing)"} & set(levels))
        return np.where(values.isna(), is_missing, values.astype(str).isin(levels))

    def factor(self, text):
        if found := re.fullmatch(r"\[(\S+) (?:is|=|in) \{?(.*?)\}?\]", text):
            return self.among(found[1], found[2].split(", "))
        if found := re.fullmatch(r"(?:tent|bump)\((\S+), (.*)\)", text):
            period, x = (
                float(self.rule(found[1], r".*has period ([\d.]+)")[1]),
                self.input(found[1]),
            )
            return np.interp(x % period, [0, float(found[2]), period], [0, 1, 0])
        if found := re.fullmatch(r"ramp\((.*), (.*), (.*)\)", text):
            start, end = (self.number(found[1], each) for each in found.groups()[1:])
            return np.clip((self.input(found[1]) - start) / (end - start), 0, 1)
        if text in self.table or self.generated(text) is not None:
            return self.input(text)
        sides = r"([hs]?)\((sin\(.*\)|.*?) ([-+]) (.*)\)"
        hinge, left, sign, right = re.fullmatch(sides, text).groups()
        if left in self.table or self.generated(left) is not None:
            value = self.input(left) - self.number(left, right) * (1 if sign == "-" else -1)
        else:
            value = self.number(right, left) - self.input(right)
        return np.maximum(value, 0) if hinge else value

    def generated(self, name):
        """Return the value of a score, a log, a ratio or a sine, or None for any other text."""
        if found := re.search(rf"^    {re.escape(name)} = (.*(?:\n {{5,}}.*)*)", self.legend, re.M):
            name = found[1].replace("\n", "")
        elif not re.fullmatch(r"(log|sin)\([^()]*\)|\w+/\w+", name):
            return None
        inputs = {key: self.input(key) for key in re.findall(r"\w+", name) if key in self.table}
        return eval(name, {"log": np.log, "sin": np.sin}, inputs)

    def rule(self, name, pattern):
        return re.search(f" {re.escape(name)} {pattern}", self.legend)

    def input(self, name):
        if name not in self.inputs:
            self.inputs[name] = self.prepared(name)
        return self.inputs[name]

    def prepared(self, name):
        if name in self.table:
            x = np.array([np.nan if pd.isna(v) else self.number(name, v) for v in self.table[name]])
        else:
            x = self.generated(name)
        if found := self.rule(name, r"(?:.*, and )?is (.*) if missing"):
            x[np.isnan(x)] = self.number(name, found[1])
        if found := self.rule(name, r"(?:is held within )?\[(.*?), (.*?)\]"):
            x = x.clip(*(self.number(name, end) for end in found.groups()))
        return x

    def number(self, name, value):
        dtype = self.table[name].dtype if name in self.table else np.dtype(float)
        if isinstance(dtype, pd.CategoricalDtype):
            return (
                self.rule(name, "counts steps from 0 along (.*?)(?:, and|\n)")[1]
                .split(" < ")
                .index(value)
            )
        if dtype.kind == "M":
            return pd.Timestamp(value).timestamp()
        return pd.Timedelta(value).total_seconds() if dtype.kind == "m" else float(value)
