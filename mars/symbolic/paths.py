"""Visiting and replacing the sums inside a form."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from mars.symbolic.algebra import with_item
from mars.symbolic.form import Exact, Form, Term

Path = tuple[tuple[int, int, int], ...]  # (term, factor, place in the base) at each level


class Slot(NamedTuple):
    """Where a parameter stands."""

    path: Path
    term: int
    factor: int | None  # None for the term's coefficient, otherwise whose exponent it is


def sums(form: Form, path: Path = ()) -> Iterator[tuple[Path, Form]]:
    """Yield the form and every sum inside it."""
    yield path, form
    for t, (_, factors) in enumerate(form):
        for f, (base, _) in enumerate(factors):
            if type(base) is tuple:
                for place in range(1, len(base)):
                    yield from sums(base[place], (*path, (t, f, place)))


def sum_at(form: Form, path: Path) -> Form:
    for t, f, place in path:
        form = form[t][1][f][0][place]
    return form


def replace(form: Form, path: Path, new: Form) -> Form:
    """Return the form with another sum at `path`."""
    if not path:
        return new
    t, f, place = path[0]
    coefficient, factors = form[t]
    base, exponent = factors[f]
    base = with_item(base, place, replace(base[place], path[1:], new))
    return with_item(form, t, (coefficient, with_item(factors, f, (base, exponent))))


def map_terms(form: Form, change: Callable[[Term], Term]) -> Form:
    """Change every term, innermost first."""

    def inside(base: Any) -> Any:
        if type(base) is int:
            return base
        return (base[0], *[map_terms(arg, change) for arg in base[1:]])

    return tuple([change((c, tuple([(inside(b), p) for b, p in factors]))) for c, factors in form])


def with_free_coefficients(form: Form) -> Form:
    """Let every coefficient be fitted: those snapped in a poorer model may be wrong now."""
    return map_terms(form, lambda term: (float(term[0]), term[1]))


def slots(form: Form, path: Path = ()) -> Iterator[Slot]:
    """Yield the places of the parameters, in the order that numbers them."""
    for t, (coefficient, factors) in enumerate(form):
        if type(coefficient) is not Exact:
            yield Slot(path, t, None)
        for f, (base, exponent) in enumerate(factors):
            if type(base) is tuple:
                for place in range(1, len(base)):
                    yield from slots(base[place], (*path, (t, f, place)))
            if type(exponent) is not Exact:
                yield Slot(path, t, f)


def columns_of(form: Form) -> set[int]:
    return {b for _, inner in sums(form) for _, fs in inner for b, _ in fs if type(b) is int}
