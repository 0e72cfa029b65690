"""One replicate of Steinberg and Cardell's Monte Carlo study.

Each replicate draws N rows to fit and N to hold out. As in the slides, `cart` and
`slides` grow a tree on half of the first and prune it on the other half. `cart_cv`
and `default` use folds. `logit` gives missing values their mean and an indicator.
For the first process, `cart_errors` and `slides_errors` prune for classification
errors, which comes nearest the slides' CART. For the last, `logit_mean` has no
indicators.
"""

import numpy as np
from scipy.special import xlogy

from lotustree import cart_logit
from lotustree.reporting.measures import Ranking
from lotustree.tree.pruning import (
    compute_cost_complexity_path,
    compute_split_gains,
    find_weakest_links,
)
from lotustree.tree.routing import route_rows
from tests.simulations.hybrid_processes import PROCESSES, build_formula, draw_sample

CELL_COLUMNS = ["rows", "process", "dummies"]


def compute_metrics(data, probability):
    """Return the log-likelihood, and the area between the gains curve and chance."""
    y, truth, ones = data["y"].to_numpy(), data["p"].to_numpy(), np.ones(len(data))
    probability = np.asarray(probability)
    # Each row is an event and a non-event, weighted by its true probability.
    expected_ranking = Ranking.from_predictions(
        np.repeat([1, 0], len(probability)),
        np.tile(probability, 2),
        np.r_[truth, 1 - truth],
    )
    return {
        "llf": (xlogy(y, probability) + xlogy(1 - y, 1 - probability)).sum(),
        "gains": Ranking.from_predictions(y, probability, ones).compute_auc() - 0.5,
        "expected gains": expected_ranking.compute_auc() - 0.5,
    }


def prune_on_misclassification(training, test):
    """Return a function that assigns leaves of a tree pruned on misclassification."""
    grown = cart_logit("y ~ x1", training).fit(covariates=None, cv=None, min_leaf=5)
    tree, nodes = grown._model.tree, grown.nodes
    error_counts = np.minimum(
        nodes["events"], nodes["nobs"] - nodes["events"]
    ).to_numpy()
    gains = compute_split_gains(tree, error_counts) / len(training)
    subtrees, _ = compute_cost_complexity_path(tree, find_weakest_links(tree, gains))
    leaf = route_rows(tree, test[["x1"]].to_numpy().T.copy())
    events, rows = (
        tree.sum_over_descendants(np.bincount(leaf, w, len(nodes)))
        for w in (test["y"], None)
    )
    predicts_event = (2 * nodes["events"] > nodes["nobs"]).to_numpy()
    best = subtrees.sum_over_leaves(
        np.where(predicts_event, rows - events, events)
    ).argmin()
    chosen, _ = subtrees.get_subtree(best)
    return lambda data: data.assign(
        leaf=route_rows(chosen, data[["x1"]].to_numpy().T.copy())
    )


def fit_predictors(process_id, data, missing_splits):
    """Fit every model, and return its prediction function by name."""
    formula, half = build_formula(PROCESSES[process_id]), len(data) // 2
    training, test = data[:half], data[half:]
    shared = {"missing_splits": missing_splits, "n_jobs": 1}
    slides_options = {
        "validation": test,
        "prune_on": "tree",
        "missing": "indicator",
        **shared,
    }
    full_model, slides = (
        cart_logit(formula, data),
        cart_logit(formula, training).fit(**slides_options),
    )
    outputs = {
        "cart": lambda rows: slides.predict(rows, which="tree"),
        "cart_cv": full_model.fit(covariates=None, **shared).predict,
        "logit": full_model.fit(max_depth=0, cv=None, missing="indicator").predict,
        "slides": slides.predict,
        "default": full_model.fit(missing="indicator", **shared).predict,
        "truth": lambda rows: rows["p"],
    }
    if process_id == 1:
        assign_leaf = prune_on_misclassification(training, test)
        for name, extra_terms in ("cart_errors", ""), ("slides_errors", " + f(x1)"):
            fit = cart_logit(f"y ~ f(C(leaf)){extra_terms}", assign_leaf(data)).fit(
                cv=None
            )
            outputs[name] = lambda rows, fit=fit: fit.predict(assign_leaf(rows))
    if PROCESSES[process_id].informative:
        outputs["logit_mean"] = full_model.fit(
            max_depth=0, cv=None, missing="impute"
        ).predict
    return outputs


def run_replicate(row_count, process_id, index):
    process, rng = (
        PROCESSES[process_id],
        np.random.default_rng([row_count, process_id, index]),
    )
    samples = {
        "training": draw_sample(process, row_count, rng),
        "holdout": draw_sample(process, row_count, rng),
    }
    return [
        dict(zip(CELL_COLUMNS, (row_count, process_id, missing_splits), strict=True))
        | {"replicate": index, "model": model, "sample": name}
        | compute_metrics(data, predict(data))
        for missing_splits in ([False, True] if process.missing else [True])
        for model, predict in fit_predictors(
            process_id, samples["training"], missing_splits
        ).items()
        for name, data in samples.items()
    ]
