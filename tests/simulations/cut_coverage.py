"""How often the interval for a cut covers a planted threshold."""

import warnings
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

import lotustree
from tests.planted_trees import PROCESSES, simulate_process
from tests.simulations.focus_studies import Study, fit_study, simulate_study

LINEAR_TERMS = "f(x1) + f(x2) + f(x3) + s(z1) + s(z2) + s(z3) + c(flag) + c(g)"
SUBGROUP = Study(
    lambda data: 2 * data.trt * (data.z1 > 0.2) + 1.5 * (data.z1 > -0.6) - 1.5
)


@dataclass(frozen=True)
class PlantedCase:
    """A process of `planted_trees`, and its true thresholds on `variable`."""

    process: str
    variable: str
    thresholds: tuple
    method: str = "lotus"
    options: dict = field(default_factory=dict)

    def fit(self, row_count, seed):
        data, formula, _ = simulate_process(PROCESSES[self.process], row_count, seed)
        if self.method != "lotus":
            formula = f"y ~ {LINEAR_TERMS}"
        return getattr(lotustree, self.method)(formula, data).fit(**self.options)


class FocusCase:
    """A subgroup, on a variable that also has a prognostic step at another value."""

    variable, thresholds = "z1", (0.2,)

    def fit(self, row_count, seed):
        return fit_study(SUBGROUP, simulate_study(SUBGROUP, row_count, seed))


class ClusterCase:
    """A step in a variable that is constant in each of 40 clusters."""

    variable, thresholds = "z1", (0.2,)

    def fit(self, row_count, seed):
        rng = np.random.default_rng([seed, row_count])
        site = rng.integers(40, size=row_count)
        z1, effect = rng.normal(size=(2, 40))[:, site]
        x1 = rng.normal(size=row_count)
        y = rng.logistic(size=row_count) < 1.8 * (z1 > 0.2) + 0.7 * (x1 + effect) - 1
        data = pd.DataFrame({"y": y, "x1": x1, "z1": z1, "site": site})
        model = lotustree.lotus("y ~ x1 | z1", data)
        return model.fit(cov_type="cluster", groups="site")


CASES = {
    name: PlantedCase(name, variable, thresholds)
    for name, variable, thresholds in [
        ("step", "z1", (0.2,)),
        ("two steps", "z1", (-0.5, 0.6)),
        ("one slope of eight", "z1", (0.0,)),
        ("all slopes", "z2", (-0.3,)),
        ("tail threshold", "z1", (1.4,)),
        ("step in a regressor", "x1", (0.3,)),
        ("nested", "z1", (-0.3,)),
        ("checkerboard", "z1", (0.0,)),
    ]
} | {
    "step, paper": PlantedCase(
        "step", "z1", (0.2,), options={"preset": "paper", "cv": 3, "max_depth": 3}
    ),
    "step, accurate": PlantedCase(
        "step", "z1", (0.2,), options={"preset": "accurate", "cv": 3, "max_depth": 3}
    ),
    "step, cart_logit": PlantedCase(
        "step", "z1", (0.2,), "cart_logit", {"cv": 3, "max_depth": 3}
    ),
    "step, mlrp": PlantedCase("step", "z1", (0.2,), "mlrp", {"max_depth": 3}),
    "focus": FocusCase(),
    "clusters": ClusterCase(),
}


def simulate_cut_coverage(case, row_count, seeds):
    """Return the coverage and width of each tree that splits on the case's variable.

    A tree is covered if each of its first splits on that variable, as many as there are
    thresholds, covers another one. Later splits have no threshold left to estimate.
    """
    outcomes = []
    for seed in seeds:
        with warnings.catch_warnings(action="ignore", category=lotustree.LotusWarning):
            intervals = case.fit(row_count, seed).get_cut_intervals()
        intervals = intervals[intervals.variable == case.variable]
        intervals = intervals.head(len(case.thresholds))
        if len(intervals):
            lower, upper = intervals[["lower", "upper"]].to_numpy().T[:, :, None]
            covers = (lower <= case.thresholds) & (case.thresholds <= upper)
            is_covered = covers.any(axis=1).all() and covers.any(axis=0).sum() >= len(
                covers
            )
            outcomes.append((is_covered, np.mean(upper - lower)))
    return pd.DataFrame(outcomes, columns=["is_covered", "width"])
