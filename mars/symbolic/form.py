"""The shape in which the search holds a formula: a sum of products of powers.

    Form   = (Term, ...)                    the sum of its terms
    Term   = (coefficient, (Factor, ...))   the product
    Factor = (base, exponent)
    base   = a column's index, or (function name, Form, ...); the name GROUP means brackets

A plain float is a parameter to fit and an `Exact` is a constant. These are bare tuples because
the search builds and hashes several thousand forms a second.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple


class Exact(float):
    """A number that is part of the structure and is not fitted."""

    __slots__ = ()


Factor = tuple[Any, float]
Factors = tuple[Factor, ...]
Term = tuple[float, Factors]
Form = tuple[Term, ...]
Path = tuple[tuple[int, int, int], ...]  # (term, factor, place in the base) at each level

GROUP = ""
ONE, MINUS_ONE, TWO = Exact(1), Exact(-1), Exact(2)
UNIT: Term = (ONE, ())


class Slot(NamedTuple):
    """Where a parameter stands."""

    path: Path
    term: int
    factor: int | None  # None for the term's coefficient, otherwise whose exponent it is


def is_free(number: float) -> bool:
    return type(number) is not Exact


def times(a: float, b: float) -> float:
    return Exact(a * b) if type(a) is type(b) is Exact else a * b


def plus(a: float, b: float) -> float:
    return Exact(a + b) if type(a) is type(b) is Exact else a + b


def scaled(form: Form, number: float, factors: Factors = ()) -> Form:
    return tuple([(times(coefficient, number), own + factors) for coefficient, own in form])


def raised(factors: Factors, power: float) -> Factors:
    return tuple([(base, times(exponent, power)) for base, exponent in factors])


def call(name: str, *terms: Term, power: float = ONE) -> Factors:
    """Return the one factor `name(sum of terms) ** power`."""
    return (((name, terms), power),)


def without(items: tuple[Any, ...], index: int) -> tuple[Any, ...]:
    return items[:index] + items[index + 1 :]


def with_item(items: tuple[Any, ...], index: int, item: Any) -> tuple[Any, ...]:
    return (*items[:index], item, *items[index + 1 :])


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
