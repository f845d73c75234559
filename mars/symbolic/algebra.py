"""Building terms and sums, with arithmetic that keeps constants exact."""

from typing import Any

from mars.symbolic.form import ONE, Exact, Factors, Form, Term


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
