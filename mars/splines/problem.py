"""The rows as a search meets them: binned on a grid, and with what is known to err together."""

from collections.abc import Sequence
from typing import NamedTuple

from mars.partitioned import Partitioned
from mars.rows import Rows
from mars.splines.charges import Charges
from mars.splines.derived import with_derived
from mars.splines.knots.grid import KnotGrid
from mars.splines.selection import Selection, prepare, rough_selection
from mars.splines.settings import Settings
from mars.splines.working import Working, start_working
from mars.stats.dependence import Dependence
from mars.stats.families import Family
from mars.stats.recognition import declared, sample_of
from mars.tables import Column, Schema


class Problem(NamedTuple):
    rows: Partitioned
    sample: Rows
    known: tuple[Dependence, ...]  # those that need no fit to be found
    grid: KnotGrid
    settings: Settings

    @classmethod
    def of(cls, plain: Partitioned, schema: Schema, settings: Settings) -> Problem:
        rows, grid = prepare(plain, schema, settings)
        sample = sample_of(rows)
        rows, known = declared(rows, sample, settings.dependence, settings.frequencies)
        return cls(rows, sample, known, grid, settings)

    def widened(self, columns: Sequence[Column]) -> Problem:
        rows, schema, settings = with_derived(self.rows, self.grid.schema, self.settings, columns)
        rows, grid = prepare(rows, schema, settings) if columns else (rows, self.grid)
        sample = self.sample._replace(matrix=schema.completed(self.sample.matrix))
        return Problem(rows, sample, self.known, grid, settings)

    def start(self, family: Family, dependences: Sequence[Dependence]) -> Working:
        charges = Charges.of(self.charged(dependences), self.rows, self.grid, self.sample)
        return start_working(self.rows, self.grid, family, self.settings, charges)

    def rough_search(self, family: Family, dependences: Sequence[Dependence]) -> Selection:
        """Search once, and allow for those dependences whose strength has been guessed."""
        return rough_selection(self.start(family, [each for each in dependences if each.share]))

    def charged(self, dependences: Sequence[Dependence]) -> tuple[Dependence, ...]:
        """Return those that bear on the choice of terms.

        Unless the user says otherwise, a lone column is a curve to trace, and the classic search is
        Friedman's.
        """
        if self.settings.classic:
            kinds = ["groups"]
        else:
            kinds = ["groups", "copies", "subjects", *["order"] * (self.grid.column_count > 1)]
        named = isinstance(self.settings.dependence, int)
        return tuple(d for d in dependences if d.kind in kinds or (named and d.kind == "order"))
