"""The words in which reports describe each family's model."""

from typing import NamedTuple

from lotustree.formula.numeric_response import FamilyName


class FamilyTerms(NamedTuple):
    """The names of a family's model and of its quantities.

    Attributes
    ----------
    model : str
        As in "a logistic model".
    distribution : str
        The distribution and the link, for a summary.
    scale : str
        That of the linear predictor.
    ratio : str
        What the exponential of a slope is; empty if it has no meaning.
    """

    model: str
    distribution: str
    scale: str
    ratio: str


FAMILY_TERMS: dict[FamilyName, FamilyTerms] = {
    "logit": FamilyTerms("logistic", "binomial, logit link", "log-odds", "odds ratio"),
    "probit": FamilyTerms("probit", "binomial, probit link", "probit scale", ""),
    "cloglog": FamilyTerms(
        "complementary log-log", "binomial, cloglog link", "log hazard", "hazard ratio"
    ),
    "gaussian": FamilyTerms(
        "linear",
        "Gaussian, identity link; slopes are mean differences",
        "response's scale",
        "",
    ),
    "poisson": FamilyTerms("Poisson", "Poisson, log link", "log rate", "rate ratio"),
    "gamma": FamilyTerms("gamma", "gamma, log link", "log mean", "mean ratio"),
    "negative_binomial": FamilyTerms(
        "negative binomial", "negative binomial, log link", "log rate", "rate ratio"
    ),
}
