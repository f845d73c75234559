"""All that a polynomial search leaves behind."""

from dataclasses import dataclass

from mars.expressions.printer import to_text
from mars.gmdh.front import Front
from mars.model import Model
from mars.stats.criteria import Criteria
from mars.tables import Schema


@dataclass(frozen=True, eq=False)
class PolynomialFit:
    """The estimator documents each field, as the attribute of the same name."""

    model: Model
    response_names: tuple[str, ...] | None
    rss: float
    rsq: float
    log_evidence: float
    terms: tuple[str, ...]
    criteria: dict[str, float]
    front: Front

    @classmethod
    def of(
        cls, front: Front, member: int, schema: Schema, response_names: tuple[str, ...] | None
    ) -> "PolynomialFit":
        fit = front.polynomial(member, schema)
        terms = tuple(to_text(term, schema.names) for term in fit.terms)
        criteria = dict(zip(Criteria._fields, front.criteria[member].tolist(), strict=True))
        figures = fit.rss, fit.rsq, fit.log_evidence
        return cls(fit.model, response_names, *figures, terms, criteria, front)

    def member(self, index: int) -> "PolynomialFit":
        """Return one model of the front, as a fit of its own."""
        return self.of(self.front.only(index), 0, self.model.schema, self.response_names)
