"""The families by name, and the choice among them."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

from mars.arrays import Floats
from mars.stats.continuous import Exponential, Gamma, Gaussian, InverseGaussian, Tweedie
from mars.stats.discrete import Binomial, Multinomial, NegativeBinomial, Poisson
from mars.stats.likelihood import ClassFamily, Family
from mars.stats.links import Link
from mars.stats.robust import Laplace, Quantile, StudentT
from mars.stats.support import Support
from mars.stats.survival import LogNormal, Tobit, Weibull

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
        Weibull,
        LogNormal,
    )
}


def resolve(
    family: str | Family | Sequence[str | Family],
    link: str | Link | None = None,
    y: Floats | Support | None = None,
    quantile: float | None = None,
) -> tuple[Family, ...]:
    """Return the families that apply to a response, with comparable likelihoods.

    Parameters
    ----------
    family : str, Family, a list of these, or "auto"
        Members of a list that cannot have produced `y` are left out.
    link : str, optional
        Replaces each family's own.
    y : array or Support, optional
        If some values are censored, the Gaussian family becomes `Tobit`.
    quantile : float, optional
        The level of the "quantile" family. Alone, it turns "gaussian" or "laplace" into that one.

    Raises
    ------
    ValueError
        If no family applies, with the reasons.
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
    if quantile is not None and not any(item.name == Quantile.name for item in wanted):
        raise ValueError(f"quantile={quantile!r} needs family='quantile'.")
    if isinstance(y, Support) and y.censored:
        wanted = _for_censored(wanted, y)
    if y is None or (len(wanted) == 1 and wanted[0].least_squares):
        return wanted
    support = y if isinstance(y, Support) else Support.of(y)
    if len(wanted) > 1:
        return _comparable(wanted, support)
    if reason := wanted[0].support_error(support):
        raise ValueError(f"y is outside the support: the {wanted[0].name} family {reason}.")
    return wanted


def for_classes(count: int) -> ClassFamily:
    """Return the family of a classifier with this many classes."""
    return Binomial() if count == 2 else Multinomial()


def weights_are_trials(family: Any) -> bool:
    """Say whether an estimator's `family` argument makes its weights numbers of trials."""
    known = FAMILIES.get(family) if isinstance(family, str) else family
    return getattr(known, "weights_are_trials", False)


def as_argument(family: Family) -> str | Family:
    """Return the family's name, or the family itself if the name alone would not rebuild it."""
    named = type(family) in (FAMILIES.get(family.name), Tobit) and type(family) is not Quantile
    return family.name if named and family.shapes == family.free_shapes else family


def common_resolution(families: Sequence[Family], support: Support) -> float:
    """Return the width of the cells that make densities comparable with masses; 0 for none."""
    if len({(family.discrete, family.atom_at_zero) for family in families}) < 2:
        return 0.0
    return support.resolution if support.low == 0 or any(f.discrete for f in families) else 0.0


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


def _for_censored(wanted: tuple[Family, ...], support: Support) -> tuple[Family, ...]:
    if not support.exact:
        raise ValueError(
            "Every row is censored, so nothing fixes the level of y. censored is True where y is "
            "only a bound: the opposite of an event indicator."
        )
    converted = (Tobit(each.link) if type(each) is Gaussian else each for each in wanted)
    if kept := tuple(each for each in converted if each.takes_censored):
        return kept
    names = " or ".join(each.name for each in wanted)
    raise ValueError(f"censored needs the weibull, lognormal or gaussian family, not {names}.")


def _plausible(support: Support, link: Any) -> list[str]:
    """Return the families that family="auto" tries, if they can have produced the response."""
    unsuited: list[type[Family]] = [Binomial, Quantile, Weibull, LogNormal]
    if support.whole or support.low != 0:  # Tweedie is for amounts with exact zeros
        unsuited.append(Tweedie)
    kinds = [kind for kind in FAMILIES.values() if kind not in unsuited]
    if support.binary:
        kinds = [Binomial, Gaussian, Poisson]
    if support.censored:
        kinds = [Weibull, LogNormal, Gaussian]
    return [kind.name for kind in kinds if link is None or Link.of(link).name in kind.links]


def _comparable(wanted: tuple[Family, ...], support: Support) -> tuple[Family, ...]:
    reasons = {family: family.support_error(support) for family in wanted}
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
    atom = support.low == 0 and any(family.atom_at_zero for family in kept)
    # Without some cell, a density that narrows onto repeated values would win without bound.
    width = support.resolution if support.whole or atom else 1e-9 * (support.high - support.low)
    return tuple(replace(family, resolution=width) for family in kept)
