"""Two small public datasets, for examples."""

from importlib.resources import files

import pandas as pd

__all__ = ["birth", "iris"]


def birth() -> pd.DataFrame:
    """Return 189 births at Baystate Medical Center, Springfield, in 1986.

    Returns
    -------
    DataFrame
        ``low`` (1 if the birth weight was under 2,500 g), and the mother's ``age``
        (years), ``lwt`` (pounds at her last period), ``race`` (1 white, 2 black,
        3 other), ``smoke`` (0/1), ``ptl`` (earlier premature labours), ``ht``
        (hypertension, 0/1), ``ui`` (uterine irritability, 0/1) and ``ftv`` (visits
        to a physician in the first trimester).

    Notes
    -----
    From D. W. Hosmer and S. Lemeshow (1989), *Applied Logistic Regression*, as
    ``birthwt`` in W. N. Venables and B. D. Ripley's R package MASS.
    """
    return _read_dataset("birth")


def iris() -> pd.DataFrame:
    """Return the measurements of 150 iris flowers, 50 of each of three species.

    Returns
    -------
    DataFrame
        ``species``, and in centimetres the sepal's length and width (``sl``,
        ``sw``) and the petal's (``pl``, ``pw``).

    Notes
    -----
    Collected by Edgar Anderson (1935) and published by R. A. Fisher (1936), as
    ``iris`` in R's datasets package.
    """
    return _read_dataset("iris")


def _read_dataset(name: str) -> pd.DataFrame:
    with (files(__name__) / f"{name}.csv").open("rb") as file:
        return pd.read_csv(file)
