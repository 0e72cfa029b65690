"""Convert between statsmodels' families and those of the compiled solver."""

import math
from numbers import Real
from typing import Any

import numpy as np
from scipy.special import expit
from statsmodels.genmod import families
from statsmodels.genmod.families import links

from lotustree.errors import LotusError
from lotustree.formula.numeric_response import FamilyName, FamilySpec
from lotustree.glm.family import LOGIT, Family
from lotustree.glm.general_family import GeneralFamily


class Logit(links.Logit):
    """statsmodels' link, without the overflow in `exp` at large log-odds."""

    def inverse(self, z: np.ndarray) -> np.ndarray:
        """Return the probabilities."""
        return expit(z)


_CLASSES: dict[FamilyName, tuple[Any, Any]] = {
    "logit": (families.Binomial, Logit),
    "probit": (families.Binomial, links.Probit),
    "cloglog": (families.Binomial, links.CLogLog),
    "gaussian": (families.Gaussian, links.Identity),
    "poisson": (families.Poisson, links.Log),
    "gamma": (families.Gamma, links.Log),
    "negative_binomial": (families.NegativeBinomial, links.Log),
}


def parse_family(family: Any) -> FamilySpec:
    """Describe the `family` argument, which is a statsmodels family object or None."""
    if family is None:
        return FamilySpec()
    if not isinstance(family, families.Family):
        raise TypeError(
            "family must be a statsmodels family object, such as "
            f"sm.families.Poisson(), not {family!r:.80}."
        )
    family_name, link_name = type(family).__name__, type(family.link).__name__
    # Links are matched by name, since statsmodels' Probit is a subclass of its Logit.
    names = {
        link.__name__: name
        for name, (family_class, link) in _CLASSES.items()
        if type(family) is family_class
    }
    if not names:
        supported = dict.fromkeys(classes[0].__name__ for classes in _CLASSES.values())
        raise LotusError(
            f"The {family_name} family is not supported. Use {', '.join(supported)}."
        )
    if link_name not in names:
        raise LotusError(
            f"The {family_name} family is not supported with the {link_name} link. Its "
            f"supported links are {', '.join(names)}, as in "
            f"sm.families.{family_name}(sm.families.links.{next(iter(names))}())."
        )
    if names[link_name] != "negative_binomial":
        return FamilySpec(names[link_name])
    if not (isinstance(family.alpha, Real) and 0 < float(family.alpha) < math.inf):
        raise LotusError(
            f"NegativeBinomial needs a positive alpha, not {family.alpha!r}. For "
            "alpha=0, use sm.families.Poisson()."
        )
    return FamilySpec("negative_binomial", float(family.alpha))


def make_solver_family(spec: FamilySpec) -> Family:
    """Return the compiled solver's family, at a dispersion of 1."""
    return LOGIT if spec.name == "logit" else GeneralFamily(spec.name, spec.alpha)


def make_statsmodels_family(family: Any) -> Any:
    """Return the statsmodels equivalent of the solver's `family`."""
    family_class, link = _CLASSES[family.name]
    options = {"alpha": family.alpha} if family.name == "negative_binomial" else {}
    return family_class(link(), **options)


def compute_log_likelihood(
    family: Family,
    y: np.ndarray,
    means: np.ndarray,
    weights: np.ndarray,
    parameter_count: int,
) -> float:
    """Return statsmodels' `llf` for one model of a numeric response.

    Its dispersion is the maximum likelihood estimate for the Gaussian family, and
    Pearson's estimate for the gamma.
    """
    equivalent, scale = make_statsmodels_family(family), 1.0
    if family.has_dispersion:
        df = weights.sum() - parameter_count * (family.name != "gaussian")
        scale = weights @ ((y - means) ** 2 / equivalent.variance(means)) / max(df, 1)
    if not scale:
        return math.inf
    return float(equivalent.loglike(y, means, freq_weights=weights, scale=scale))
