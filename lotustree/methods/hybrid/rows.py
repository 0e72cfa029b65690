"""Select and check the rows of the hybrid's logistic model, in a fit or a refit."""

from lotustree.errors import LotusError
from lotustree.methods.hybrid.search.subtree_fit import LogitOptions
from lotustree.methods.hybrid.search.terms import Term, get_complete_mask
from lotustree.reporting.numbers import format_quantity
from lotustree.tree.aggregation import AggregatedData


def check_row_count(
    sample: AggregatedData, terms: list[Term], logit_options: LogitOptions
) -> None:
    """Raise if the logistic model has no rows, or no more rows than parameters."""
    required_terms = terms if logit_options.missing == "tree" else []
    nobs = (
        sample.counts @ get_complete_mask(required_terms, sample.columns)[sample.rows]
    )
    if not nobs:
        raise LotusError(
            'With missing="drop" or "tree" the logistic model has no rows, because '
            'every row has a missing regressor. Use missing="regression", or mark the '
            "regressors with the most missing values with s()."
        )
    if logit_options.covariates == "all" and terms and len(terms) + 1 >= nobs:
        rows = format_quantity(nobs, "complete row" if required_terms else "row")
        raise LotusError(
            f"The logistic model would have {len(terms) + 1:,} parameters for {rows}, "
            'so it would be saturated. Use covariates="cart", or mark some regressors '
            "with s() so that they only split."
        )
