"""The hypotheses of data generation, by name."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

from mars.arrays import Floats
from mars.stats.continuous import Exponential, Gamma, Gaussian, InverseGaussian, Tweedie
from mars.stats.discrete import Binomial, Multinomial, NegativeBinomial, Poisson
from mars.stats.likelihood import Family, Quadratic
from mars.stats.links import Link
from mars.stats.robust import Laplace, Quantile, StudentT
from mars.stats.support import Support

__all__ = [
    "FAMILIES",
    "Binomial",
    "Exponential",
    "Family",
    "Gamma",
    "Gaussian",
    "InverseGaussian",
    "Laplace",
    "Multinomial",
    "NegativeBinomial",
    "Poisson",
    "Quadratic",
    "Quantile",
    "StudentT",
    "Support",
    "Tweedie",
    "resolve",
]

FAMILIES: dict[str, type[Family]] = {
    kind.name: kind
    for kind in (
        Gaussian,
        Laplace,
        StudentT,
        Gamma,
        Exponential,
        InverseGaussian,
        Poisson,
        NegativeBinomial,
        Tweedie,
        Binomial,
        Quantile,
    )
}


def resolve(
    family: str | Family | Sequence[str | Family],
    link: str | Link | None = None,
    y: Floats | Support | None = None,
    quantile: float | None = None,
) -> tuple[Family, ...]:
    """Return the hypotheses that apply to a response, with comparable likelihoods.

    Parameters
    ----------
    family : str, Family, a list of these, or "auto"
        Members of a list that cannot have produced `y` are left out.
    link : str, optional
        Replaces each family's own.
    y : array or Support, optional
    quantile : float, optional
        The level of the "quantile" family. Alone, it turns "gaussian" or "laplace" into that one.

    Raises
    ------
    ValueError
        If no hypothesis applies, with the reasons.
    """
    if isinstance(family, str) and family == "auto":
        if y is None:
            raise ValueError("family='auto' needs the response.")
        y = y if isinstance(y, Support) else Support.of(y)
        family = _plausible(y, link) if quantile is None else "quantile"
    if not isinstance(family, list | tuple):
        if quantile is not None and family in ("gaussian", "laplace"):
            family = "quantile"
        family = [family]  # type: ignore[list-item]
    wanted = tuple(dict.fromkeys(_build(item, link, quantile) for item in family))
    if not wanted:
        raise ValueError("family must not be an empty list.")
    if quantile is not None and not any(item.name == "quantile" for item in wanted):
        raise ValueError(f"quantile={quantile!r} needs family='quantile'.")
    if y is None:
        return wanted
    if len(wanted) == 1:
        wanted[0].check(y)
        return wanted
    return _comparable(wanted, y if isinstance(y, Support) else Support.of(y))


def _build(family: Any, link: Any, quantile: float | None) -> Family:
    if isinstance(family, Family):
        return family if link is None else replace(family, link=link)
    if not isinstance(family, str) or family not in FAMILIES:
        raise ValueError(
            f"family must be one of {', '.join(FAMILIES)}, a Family, a list of these or 'auto'; "
            f"got {family!r}."
        )
    if family != "quantile":
        return FAMILIES[family](link)
    if not isinstance(quantile, Real):
        raise ValueError(f"family='quantile' needs a quantile between 0 and 1; got {quantile!r}.")
    return Quantile(link, float(quantile))


def _plausible(support: Support, link: Any) -> list[str]:
    names = [name for name in FAMILIES if name not in ("tweedie", "binomial", "quantile")]
    if support.whole and (support.low, support.high) == (0, 1):
        names = ["binomial", "gaussian", "poisson"]
    elif support.low == 0 and not support.whole:
        names.append("tweedie")
    if link is None:
        return names
    link = Link(getattr(link, "name", link)).name
    return [name for name in names if link in FAMILIES[name].links]


def _comparable(wanted: tuple[Family, ...], support: Support) -> tuple[Family, ...]:
    reasons = {family: family.objection(support) for family in wanted}
    kept = tuple(family for family in wanted if reasons[family] is None)
    if not kept:
        listed = "; ".join(f"{family.name} {reason}" for family, reason in reasons.items())
        raise ValueError(f"y is outside the support of every family: {listed}.")
    if not support.whole and len({family.discrete for family in kept}) > 1:
        raise ValueError(
            "The binomial likelihood of proportions is a probability mass that depends on the "
            "trials, so it cannot be set against a density. Fit it on its own."
        )
    if len(kept) == 1:
        return kept
    atom = support.low == 0 and any(family.name == "tweedie" for family in kept)
    # Without some cell, a density that narrows onto repeated values would win without bound.
    width = support.resolution if support.whole or atom else 1e-9 * (support.high - support.low)
    return tuple(replace(family, resolution=width) for family in kept)
