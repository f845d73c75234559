"""The text that the docstrings of MARSRegressor and MARSClassifier share."""

from inspect import cleandoc

_SEARCH_PARAMETERS = """
max_degree : int or "auto", default="auto"
    The most columns in a term. 1 gives an additive model. "auto" takes pairs, and where they pay,
    triples, ratios and weighted sums of columns: see docs/vocabulary.md.
max_terms : int or "auto", default="auto"
    The terms of the forward pass, the intercept included. Given a number, the pass runs to it
    unless nothing lowers the error. "auto" goes on while the data support more.
max_final_terms : int, optional
    The greatest `n_terms_`; the best model of that size is sought. With bags, it binds each bag.
search : {"penalized", "classic"}, default="penalized"
    "classic" is Friedman's algorithm: it adds the reflected pair of hinges that most lowers the
    error. "penalized" also weighs lines and single hinges, and charges each for its complexity.
penalty : float or "auto", default="auto"
    The cost of a knot in GCV, in degrees of freedom. More gives fewer terms.
max_knots : int, "auto" or None, default="auto"
    The most candidate knots in a column. None tries every observed value that the spans allow.
minspan : int or "auto", default="auto"
    The least number of rows between candidate knots.
endspan : int or "auto", default="auto"
    The least number of rows beyond a knot, on either side.
pruning : {"gcv", "evidence", "cv", "none"}, default="gcv"
    What chooses the final size: generalised cross-validation, the Bayesian evidence, or the
    held-out error with the whole search repeated in each fold of `cv`. "none" keeps every term.
n_jobs : int or None, default=-1
    Threads for fitting and predicting; -1 is all. The model does not depend on it.
verbose : int, default=0
    Show a progress bar if positive.
"""

_MODEL_PARAMETERS = """
prior : {"auto", "shared", "degree", "parameter"} or None, default="auto"
    The Gaussian prior that shrinks the coefficients, with a precision learned for all terms, for
    each degree, or for each term. None does not shrink. "auto" is a cautious "shared", or None in a
    classic search.
cv : int, splitter or iterable of (train, test), default=5
    The folds for `pruning="cv"`, as in scikit-learn.
categorical_features : sequence of str, int or bool, optional
    Columns to take as categories, besides the string, categorical and boolean ones.
weight_type : {"relative", "frequency"}, default="relative"
    Relative weights are precisions, whose scale does not matter. A frequency weight of k counts
    as k rows.
extrapolation : {"bounded", "linear", "clamp", "error"} or dict, default="bounded"
    What happens beyond a column's training range: follow the trend for a limited distance, follow
    it for ever, stay at the edge, or raise a ValueError. A dict gives the mode of some columns.
n_bags : int, default=1
    Above 1, the model is the mean of this many fits on random subsets of the rows, which also
    differ in their degree and in their logs, ratios and scores.
random_state : int, RandomState or None, default=0
    Seeds the bags. Nothing else is random.
hierarchy : bool, default=False
    Make a term a candidate only once its simpler forms are in. docs/constraints.md describes this
    and the parameters below.
linear_features : sequence of str, int or bool, optional
    Columns that may enter only as straight lines.
monotonic_cst : dict or sequence of int, optional
    For each column, 1 if the prediction must never fall as it rises, -1 for the reverse, or 0.
cyclic_features : dict, optional
    The period of each column that wraps round, such as `{"hour": 24}`.
knots : dict, optional
    For some columns, the only places where a knot may lie.
interaction_cst : list of groups of columns, "pairwise" or "no_interactions", optional
    A product takes all its columns from one group.
forbidden_interactions : list of groups of columns, optional
    A product takes at most one column from each group.
forced_terms : list, optional
    Terms that the model always holds, such as `"age"` or `("age", "above", 65)`.
new_variable_penalty : float, default=0.0
    The degrees of freedom that each column used costs in addition. More gives fewer columns.
smooth : bool, default=False
    Round the corners of the hinges, so that the slope is continuous.
dependence : "auto", None, str or int, default="auto"
    "auto" looks for rows that err together: along a date, a time or a position, with a subject, or
    as exact copies. A column's name or index gives the order along which they do. None takes the
    rows to be independent, but for any `groups`.
"""

_ATTRIBUTES = """
model_ : Model
    The immutable description of the fit.
terms_ : tuple of Term
    The terms, without the intercept. `get_feature_names_out()` gives their text.
term_coefs_ : ndarray of shape (terms,) or (outputs, terms)
    Their coefficients, on the link scale.
intercept_ : float or ndarray of shape (outputs,)
    The constant term.
n_terms_ : int
    The number of coefficients, with the intercept, each distinct value of a category's effect,
    and each weight of a score.
covariance_ : ndarray of shape (terms + 1, terms + 1) or (outputs, terms + 1, terms + 1)
    The posterior covariance of the intercept and the coefficients, as in `coefficients()`.
rss_ : float
    The residual sum of squares, or the deviance if the family is not Gaussian.
gcv_ : float
    The generalised cross-validation score: an estimate of the mean loss on new rows.
rsq_ : float
    R² on the training rows, or the share of deviance explained.
grsq_ : float
    The same from `gcv_`: an estimate of R² on new rows.
stop_reason_ : str
    Why the forward pass stopped, and any limit that kept the model from what the data support.
forward_path_ : TermPath
    The terms in the order found, with the loss at each size. See `with_size`.
backward_path_ : TermPath
    The same for pruning: the terms that it would drop first come last.
family_ : str
    The name of the response's distribution.
link_ : str
    The name of the link, which is "log" if a fit with no `link` found that effects multiply.
dependence_ : str or None
    How the rows were found to err together, if they were.
family_probabilities_ : dict
    The posterior probability of each family that was tried.
log_evidence_ : float
    The log marginal likelihood of the chosen terms.
alpha_ : ndarray
    The precision of the prior on each coefficient.
beta_ : ndarray
    The precision of the noise in each noise group and output.
noise_groups_ : ndarray or None
    The labels of the noise groups, if `fit` was given any.
feature_importances_ : ndarray of shape (features,)
    Each column's share of the prediction's variance, its interactions included.
feature_stability_ : ndarray of shape (features,) or None
    With bags, the share of each column's effect on which they agree; NaN if it is unused.
column_summary_ : ColumnSummary
    Quantiles, level counts and missing counts of the training columns.
strict_features_ : tuple of int
    The columns whose extrapolation is "error".
is_shaped_ : bool
    Whether the model was made monotone or smooth.
n_rows_ : float
    The training rows that had weight, counted by their frequencies.
n_features_in_ : int
    The number of columns of X.
feature_names_in_ : ndarray of str
    Only if the columns of X had strings for names.
response_names_ : tuple of str or None
    The name of y, or of its columns, if it had any.
"""


def documented[Class: type](estimator: Class) -> Class:
    """Fill the shared sections into a class's docstring."""
    estimator.__doc__ = cleandoc(estimator.__doc__ or "").format(
        search_parameters=_SEARCH_PARAMETERS.strip(),
        model_parameters=_MODEL_PARAMETERS.strip(),
        attributes=_ATTRIBUTES.strip(),
    )
    return estimator
