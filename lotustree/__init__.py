"""Logistic regression trees in the style of statsmodels."""

from lotustree import datasets
from lotustree._version import __version__ as __version__
from lotustree.errors import LotusError, LotusWarning
from lotustree.methods.hybrid.model import cart_logit
from lotustree.methods.loading import load
from lotustree.methods.lotus.model import lotus
from lotustree.methods.mlrp.model import mlrp

__all__ = [
    "LotusError",
    "LotusWarning",
    "cart_logit",
    "datasets",
    "load",
    "lotus",
    "mlrp",
]
