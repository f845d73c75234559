"""A fitted model's report, as one HTML page that needs nothing else."""

from collections.abc import Iterator, Mapping, Sequence
from html import escape
from itertools import count
from typing import Any

import numpy as np

from mars.arrays import Floats
from mars.explain.decomposition import Decomposition
from mars.explain.report import Report
from mars.model import check_level
from mars.plot import calibration, curves, effects
from mars.plot.axes import label_log_axis
from mars.plot.errors import draw_residuals
from mars.plot.sample import Sample, chosen_response
from mars.plot.scores import scores
from mars.plot.svg import inline_svg, page_style, panel
from mars.splines.result import SplineFit
from mars.tables import Schema

_MOST_OUTPUTS = 6
_MOST_CHECKED = 6  # features with a plot of actual against expected
_LEAST_PANELS = 3  # of each output, however many share the page
_MOST_POINTS = 500
_MOST_ROWS = 500  # of a table
_BINS = 10
_STYLE = """
:root { color-scheme: light }
body { font: 16px/1.5 system-ui, sans-serif; color: #1c2228; background: #fff;
  max-width: 1240px; margin: 0 auto; padding: 8px 16px 40px; overflow-wrap: anywhere }
h1 { font-size: 1.7em; line-height: 1.2; margin-bottom: .3em }
h2 { font-size: 1.25em; margin: 1.8em 0 .4em; border-bottom: 1px solid #d5dae0 }
h3 { font-size: 1em; margin: 1.2em 0 .3em }
h2, h3 { break-after: avoid }
p, dt { color: #56606b }
p { margin: .3em 0 .8em; max-width: 52em }
dl { display: flex; flex-wrap: wrap; gap: 8px; margin: .6em 0 }
dl div, pre { background: #f3f5f7; border-radius: 6px; padding: 8px 14px }
dt { font-size: .8em }
dd { margin: 0; font-size: 1.25em; font-weight: 600 }
pre { font-size: 13px; overflow: auto; max-height: 120em; margin: 0 }
.table { overflow: auto; max-height: 80em }
table { border-collapse: collapse; font-size: 14px; font-variant-numeric: tabular-nums }
th, td { padding: 3px 10px; text-align: right; white-space: nowrap;
  border-bottom: 1px solid #e6e9ed }
th { position: sticky; top: 0; background: #f3f5f7 }
.text { text-align: left; white-space: normal; overflow-wrap: break-word; max-width: 36em }
td.text span { display: inline-block; width: max-content; max-width: min(36em, 36vw) }
.plots { display: grid; gap: 12px 8px; align-items: start;
  grid-template-columns: repeat(auto-fill, minmax(min(330px, 100%), 1fr)) }
svg { display: block; width: 100%; break-inside: avoid; stroke-linejoin: round;
  font-family: "DejaVu Sans", Verdana, sans-serif }
@media (max-width: 500px) {
  pre { font-size: 11px; padding: 8px; white-space: pre-wrap }
  table { font-size: 12px }
  th, td { padding: 3px 5px }
  dl div { flex: auto; padding: 6px 10px }
}
@media print {
  pre, .table { max-height: none; overflow: visible }
  pre { white-space: pre-wrap }
}
"""


def page(
    sample: Sample,
    kind: str,
    summary: str,
    equations: Sequence[str],
    tables: Mapping[str, Report],
    *,
    title: str | None,
    level: float,
    points: bool,
) -> str:
    """Write the report of an estimator of this `kind`. `equations` names each one's output."""
    check_level(level)
    names = sample.fit.response_names
    heading = escape(str(title or (f"Model of {', '.join(names)}" if names else kind)))
    plots = _Plots(sample, equations, level, _MOST_POINTS if points else 0)
    with page_style():
        body = [
            f"<h1>{heading}</h1>",
            _note(_description(sample, kind)),
            *_section("Fit on these rows", _scores(sample, plots.outputs)),
            *_section("Equation", [f"<pre>{escape(summary)}</pre>"]),
            *_section("Effects", list(plots.effects())),
            *(line for name, own in tables.items() for line in _section(name, _table(own))),
            *_section("Calibration and residuals", list(plots.checks())),
            *_section("Actual against expected", list(plots.by_feature())),
        ]
    return (
        "\n".join(
            [
                '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">',
                '<meta name="viewport" content="width=device-width, initial-scale=1">',
                '<link rel="icon" href="data:,">',  # or a browser asks the server for one
                f"<title>{heading}</title>\n<style>{_STYLE}</style>\n</head>\n<body>",
                *body,
                "</body>\n</html>\n",
            ]
        )
        .encode("ascii", "xmlcharrefreplace")
        .decode()
    )  # so that any encoding can write it


class _Plots:
    """The page's plots, as HTML."""

    def __init__(self, sample: Sample, equations: Sequence[str], level: float, points: int) -> None:
        self._sample, self._equations, self._level, self._points = sample, equations, level, points
        self._numbers, classes = count(), sample.model.classes or ()
        every = classes[len(classes) == 2 :] or range(len(equations))  # of two classes, the second
        self.outputs, self._total = list(every[:_MOST_OUTPUTS]), len(every)
        fit = sample.fit
        self._columns = (
            effects.leading_columns(fit) if isinstance(fit, SplineFit) else curves.inputs_of(sample)
        )

    def effects(self) -> Iterator[str]:
        sample, fit, band = self._sample, self._sample.fit, f"{100 * self._level:g}% band"
        share = effects.MOST_PANELS // len(self._equations)
        columns = self._columns[: max(share, _LEAST_PANELS)]
        if not columns:
            return
        if not isinstance(fit, SplineFit):
            held = " Other inputs are held at their medians." * (len(self._columns) > 1)
            yield _note(f"The fitted curve with its {band}, and the data about it.{held}")
            options = self._level, "mean", None, self._points
            yield self._grid([curves.fitted_curve(sample, j, *options, panel()) for j in columns])
            return
        yield _note(
            f"The prediction along each feature, with the equation averaged over the others, and "
            f"its {band}. Rings mark knots, and grey dots are the data about the curve."
        )
        parts, is_shared = Decomposition(fit), len(self._equations) < self._total
        multiply = sample.model.family.link.is_log and sample.model.classes is None
        for output in [None] if is_shared else self.outputs:  # ordered classes have one equation
            scale = effects.Scale.of(
                fit, self._equations, output, "link" if is_shared else "response"
            )
            rows = effects.working_residuals(sample, scale.equation, averaged=not self._points)
            axes = [panel(yscale="log" if multiply else "linear") for _ in columns]
            effects.effects(parts, columns, rows, self._level, scale, axes, self._points)
            for ax in axes * multiply:
                label_log_axis(ax.yaxis)
            yield from [] if is_shared else self._heading(output)
            yield self._grid(axes)

    def checks(self) -> Iterator[str]:
        sample, level = self._sample, self._level
        yield _note(
            f"Rows are grouped by their prediction. Bars are {100 * level:g}% intervals for "
            "independent rows. In a good model, actual keeps to expected and residuals to zero."
            if sample.censored is None
            else "Rows are grouped by their prediction. A censored row's residual is drawn at "
            "random from beyond its limit."
        )
        if self._total > len(self.outputs):
            yield _note(f"Plots show the first {len(self.outputs)} of {self._total} outputs.")
        for output in self.outputs:
            yield from self._heading(output)
            yield self._grid(
                [
                    calibration.calibration(sample, None, level, output, panel()),
                    calibration.lift(sample, _BINS, level, output, None, panel()),
                    draw_residuals(sample, None, output, self._points, panel()),
                ]
            )

    def by_feature(self) -> Iterator[str]:
        if len(self.outputs) > 1:  # a plot for each output and feature would swamp the page
            return
        options = _BINS, self._level, self.outputs[0], None
        columns = [j for j in self._columns if j not in self._sample.model.schema.generated]
        axes = [
            calibration.actual_expected(self._sample, j, *options, panel())
            for j in columns[:_MOST_CHECKED]
        ]
        if axes:
            yield _note("By the leading features. Grey bars show how much data each band holds.")
            yield self._grid(axes)

    def _heading(self, output: Any) -> list[str]:
        name = chosen_response(self._sample.fit, output).name
        return [f"<h3>{escape(name)}</h3>"] * (len(self.outputs) > 1)

    def _grid(self, axes: Sequence[Any]) -> str:
        def svg(ax: Any) -> str:
            description = f"{ax.get_ylabel()} against {ax.get_xlabel()}".replace(r"\$", "$")
            return inline_svg(ax, f"plot{next(self._numbers)}", description)

        return f'<div class="plots">{"\n".join(map(svg, axes))}</div>'


def _description(sample: Sample, kind: str) -> str:
    family = sample.model.family
    rows = f"{len(sample.weight):,} rows"
    if sample.is_weighted:
        rows += f", of total weight {_number(sample.weight.sum())}"
    if sample.has_exposure:
        rows += f", with exposure {_number(sample.rates(0)[1].sum())}"
    return f"{kind}, {family.name} family, {family.link.name} link. Checked on {rows}."


def _scores(sample: Sample, outputs: Sequence[Any]) -> list[str]:
    lines, outputs = [], outputs[:1] if sample.model.classes else outputs
    for shown in (chosen_response(sample.fit, output) for output in outputs):
        cards = (
            f"<div><dt>{escape(name)}</dt><dd>{_number(value)}</dd></div>"
            for name, value in scores(sample, shown).items()
            if not np.isnan(value)
        )
        lines += [f"<h3>{escape(shown.name)}</h3>"] * (len(outputs) > 1)
        lines.append(f"<dl>{''.join(cards)}</dl>")
    return lines


def with_written_knots(knots: Report, schema: Schema) -> Report:
    """Write each knot and its bounds as its column's values are written, such as dates."""
    columns = [schema.columns[schema.names.index(name)] for name in knots["feature"]]

    def written(values: Floats) -> np.ndarray:
        pairs = zip(columns, values.tolist(), strict=True)
        return np.array(["" if np.isnan(value) else own.format(value) for own, value in pairs], str)

    report = Report(knots | {name: written(knots[name]) for name in ("knot", "low", "high")})
    report.notes = knots.notes
    return report


def _table(report: Report) -> list[str]:
    if not (length := report.shape[0]):
        return []
    header, columns = "", []
    for name, values in report.items():
        shown = values[:_MOST_ROWS].tolist()
        if values.dtype.kind == "f":
            header += f"<th>{escape(name)}</th>"
            columns.append([f"<td>{_number(value)}</td>" for value in shown])
        else:
            header += f'<th class="text">{escape(name)}</th>'
            texts = (_number(x) if isinstance(x, float) else escape(str(x)) for x in shown)
            columns.append([f'<td class="text"><span>{text}</span></td>' for text in texts])
    rows = "\n".join(f"<tr>{''.join(row)}</tr>" for row in zip(*columns, strict=True))
    table = f"<table><thead><tr>{header}</tr></thead><tbody>{rows}</tbody></table>"
    rest = [_note(f"The first {_MOST_ROWS} of {length:,} rows.")] * (length > _MOST_ROWS)
    return [f'<div class="table">{table}</div>', *rest, *map(_note, report.notes)]


def _section(heading: str, lines: Sequence[str]) -> list[str]:
    return [f"<h2>{escape(heading)}</h2>", *lines] if lines else []


def _note(text: str) -> str:
    return f"<p>{escape(text)}</p>"


def _number(value: float) -> str:
    if np.isnan(value):
        return ""
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value + 0.0:.4g}"
