"""The probabilities of the choices inside the operators, each with what the choice is for."""

# Growth and mutation
FREE_EXPONENTS = 0.3  # of a new factor's columns: the law's may not be round
FREE_COEFFICIENTS = 0.4  # inside a new feature: the library's come from a coarse grid
FREE_FUNCTION_EXPONENT = 0.3  # in `relax_exponents`: rarely needed, and each slows the fit
PERIODOGRAM = 0.15  # grow from sinusoids: a local fit cannot find a distant frequency
DIVIDE_BY_FACTOR = 0.5  # a site divides by a function, else multiplies: f + c, or 1/f + c
INVERT_FEATURE = 0.5  # the screen does not tell a function of u from one of 1/u
WEAKEST_RATE = 0.7  # exponential in the rank: the weakest parameter goes about half the time
ACTIVE_COLUMN = 0.8  # otherwise any column, so that none is shut out
SHIFT_AFTER_POWER = 0.3  # x^p + c in place of (x + c)^p
SHIFT_DIVISOR = 0.5  # x^-p becomes 1/(x^p + c), as in Hill's equation
SHIFT_BY_COLUMN = 0.4  # x + c·z in place of x + c
KEEP_SHIFT = 0.5  # in a changed function: the old centre may not suit the new one
KEEP_EXPONENT = 0.5  # of a changed function, likewise
UNWRAP = 0.7  # wrap a function's argument, not the function: nesting is rare in laws
SECOND_COLUMN = 0.3  # multiply by a product or ratio, which may be dimensionless
MULTIPLY_BY_SHAPE = 0.7  # not by bare columns, which growth finds better
POWER_OF_SUM = 0.4  # `wrap_sum` takes a power, the cheapest nonlinearity
RESHAPE_DROPS_COLUMNS = 0.25  # their powers may have stood in for the new shape
RESHAPE_FREES_COLUMNS = 0.55  # or they may be needed, with other exponents

# Crossover
CROSS_SUM = 0.2  # replace a whole inner sum: the largest change
CROSS_TERM = 0.4  # otherwise take a term; or else a factor, the smallest change
REPLACE_TERM = 0.5  # replacing keeps the size, and adding keeps what already fits
REPLACE_FACTOR = 0.6  # likewise

# Random shapes
EXPONENTIAL = 0.3  # beyond its share of the functions: the commonest in laws
TWO_EXPONENTIALS = 0.15  # sinh, cosh, or a rise and a decay
ONE_PLUS_EXPONENTIAL = 0.75  # saturations and sigmoids; growth finds a bare exponential
NEAR_POLE = 0.3  # 1 - c·u with its zero just past the data, where a fit would not wander
SHIFT_ARGUMENT = 0.5  # steps and peaks need a centre among the data
ONE_PLUS_FUNCTION = 0.3  # a modulation, such as 1 + k·cos(u)
POWER_OF_FUNCTION = 0.2  # such as sin(u)²

# Seeding
INTERCEPT = 0.3  # forced on a template: selection can also choose it
RATIO_INTERCEPT = 0.7  # a denominator usually has a constant term
TRANSFORM = 0.5  # of a template with a multiplier, which otherwise stays linear
KEEP_FACTOR = 0.7  # of a model's term, as a multiplier: most of it is likely right
