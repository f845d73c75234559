"""The shape in which the search holds a formula: a sum of products of powers.

    Form   = (Term, ...)                    the sum of its terms
    Term   = (coefficient, (Factor, ...))   the product
    Factor = (base, exponent)
    base   = a column's index, or (function name, Form, ...); the name GROUP means brackets

A plain float is a parameter to fit and an `Exact` is a constant. These are bare tuples because
the search builds and hashes several thousand forms a second.
"""

from typing import Any


class Exact(float):
    """A number that is part of the structure and is not fitted."""

    __slots__ = ()


Factor = tuple[Any, float]
Factors = tuple[Factor, ...]
Term = tuple[float, Factors]
Form = tuple[Term, ...]

GROUP = ""
ONE, MINUS_ONE, TWO = Exact(1), Exact(-1), Exact(2)
UNIT: Term = (ONE, ())
