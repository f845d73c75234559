"""The mean of fits of many classes to random subsets of the rows."""

from dataclasses import replace
from functools import partial

import numpy as np

from mars.splines.classes.joint import Joint
from mars.splines.classes.posterior import as_posterior
from mars.splines.classes.selection import choose_terms
from mars.splines.estimation.bagging import Estimate, bags_of, effect_stability, sampled, with_keys
from mars.splines.working import Working
from mars.terms import TermSet


def fit_class_bags(whole: Joint, working: Working) -> Estimate:
    """Return the mean of the bags, given the fit on all the rows and its working problem."""
    start, ranks, order = whole.start, whole.ranks, whole.ranks.argsort()
    settings, places, fits = start.settings, TermSet(), []
    # The keys read y, so the classes go in an order that their names do not change.
    keyed = with_keys(start.source.map(lambda p: p._replace(y=p.y[:, order])), start.grid)
    for salt, own in bags_of(settings, start.grid.schema):
        rows = keyed.map(partial(sampled, salt)).map(lambda p: p._replace(y=p.y[:, ranks]))
        joint = choose_terms(replace(start, settings=own).restarted(rows)).chosen.finished()
        fits.append((np.array(places.add(joint.terms)), as_posterior(joint).fit))
    terms, coefs = places.terms, np.zeros((len(fits), len(places.terms), len(ranks)))
    covariance = np.zeros((len(ranks), len(terms), len(terms)))
    for bag, (columns, fit) in zip(coefs, fits, strict=True):
        bag[columns] = fit.coefs
        covariance[:, columns[:, None], columns] += fit.unscaled_covariance / len(fits)
    mean, gram = coefs.mean(axis=0), working.sums(terms)[0]
    stability = effect_stability(working, terms, coefs, gram)
    deviance = working.deviance_of(terms, mean, start.family)
    return Estimate(terms, mean, covariance, deviance, stability)
