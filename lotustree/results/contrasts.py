"""statsmodels' tests of linear constraints, on the covariance of `cov_params`."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from patsy import DesignInfo, PatsyError
from statsmodels.stats.contrast import ContrastResults, WaldTestResults

from lotustree.errors import LotusError, warn
from lotustree.glm.cluster_covariance import combine_df
from lotustree.glm.covariance import divide_or_zero
from lotustree.inference.intervals import UncertainEstimates, convert_wald_to_f
from lotustree.results.fit_statistics import ResultsMixin
from lotustree.results.record import FittedModel

# A smaller eigenvalue of the contrasts' correlation matrix marks a redundant one.
_RANK_TOLERANCE = 1e-12


class _Contrasts(NamedTuple):
    """For ``R b = q``: `effects` is ``R b``, and `differences` is ``R b - q``."""

    effects: np.ndarray
    differences: np.ndarray
    covariance: np.ndarray
    df: np.ndarray


class ContrastsMixin(ResultsMixin):
    """Wald tests within and between leaves."""

    _model: FittedModel

    def t_test(self, r_matrix: Any) -> ContrastResults:
        """Test each linear constraint on `params` separately.

        The reference distribution is the normal, or with clusters Student's t.

        Parameters
        ----------
        r_matrix : str, list of str, array, Series, DataFrame or tuple
            Text such as ``"node[2]:age = node[3]:age"``, with commas between
            constraints. A name of MLRP has its class too: ``node[2]:class[b]:age``.
            The node may be omitted if all leaves share the coefficient. A matrix R
            has a column for each of `params`, matched by label if it has labels, and
            ``(R, q)`` tests ``R b = q``.

        Returns
        -------
        statsmodels.stats.contrast.ContrastResults
            With `effect`, `sd`, `tvalue`, `pvalue`, `conf_int()` and `summary()`.
        """
        effects, differences, covariance, df = self._estimate_constraints(r_matrix)
        errors = np.sqrt(covariance.diagonal())
        statistics = UncertainEstimates(differences, errors, df).compute_statistics()
        if np.isinf(df).all():
            return ContrastResults(
                effect=effects, sd=errors, statistic=statistics, distribution="norm"
            )
        return ContrastResults(effect=effects, sd=errors, t=statistics, df_denom=df)

    def wald_test(self, r_matrix: Any, *, scalar: bool = True) -> ContrastResults:
        """Test linear constraints on `params` jointly.

        The reference distribution is chi-square, or with clusters F. Redundant
        constraints add no degree of freedom.

        Parameters
        ----------
        r_matrix : str, list of str, array, Series, DataFrame or tuple
            As in `t_test`.
        scalar : bool
            If False, `statistic` is a 1 by 1 array.

        Returns
        -------
        statsmodels.stats.contrast.ContrastResults
            With `statistic` and `pvalue`.
        """
        return _test_jointly(self._estimate_constraints(r_matrix), scalar)

    def wald_test_terms(
        self,
        skip_single: bool = False,
        extra_constraints: Sequence[tuple[str, Any]] | None = None,
        combine_terms: Sequence[str] | None = None,
        scalar: bool = True,
    ) -> WaldTestResults:
        """Test, for each term, that all its coefficients are 0 in every leaf.

        Parameters
        ----------
        skip_single : bool
            Omit the terms that have one coefficient.
        extra_constraints : list of (str, constraint), optional
            Further rows, each a name and an `r_matrix` of `wald_test`.
        combine_terms : list of str, optional
            For each string, a joint test of the terms whose names contain it.
        scalar : bool
            As in `wald_test`.

        Returns
        -------
        statsmodels.stats.contrast.WaldTestResults
            Its `table` has `statistic`, `pvalue` and `df_constraint`, and with
            clusters `df_denom`.
        """
        model = self._model
        distinct = np.sort(np.unique(model.parameter_ids, return_index=True)[1])
        terms = np.array(self._get_coefficient_terms(), object)[distinct]
        identity = np.eye(len(model.parameter_ids))[distinct]
        constraints = [
            (name, identity[mask])
            for name, mask in select_term_columns(terms, skip_single, combine_terms)
        ]
        constraints += extra_constraints or []
        covariance, rows = model.build_covariance_matrix(), []
        for _, constraint in constraints:
            contrasts = self._estimate_constraints(constraint, covariance)
            test = _test_jointly(contrasts, scalar)
            # statsmodels keeps a chi-square's degrees of freedom in df_denom.
            is_f = test.distribution == "F"
            df = (test.df_num, test.df_denom) if is_f else (test.df_denom, np.inf)
            rows.append([test.statistic, float(test.pvalue), *df])
        columns = ["statistic", "pvalue", "df_constraint", "df_denom"]
        table = pd.DataFrame(rows, [name for name, _ in constraints], columns)
        if np.isinf(model.coefficient_estimates.df).all():
            return WaldTestResults(None, "chi2", None, table.drop(columns="df_denom"))
        return WaldTestResults(None, "F", None, table)

    def _get_coefficient_terms(self) -> list[str]:
        """Return each coefficient's term. A missing-value indicator is its own term."""
        encoder = self._model.encoder
        imputation = encoder.design_spec.imputation
        indicators = imputation.indicator_columns if imputation else ()
        terms = {
            r.name: r.term for r in encoder.regressors if r.column not in indicators
        }
        return [terms.get(n, n) for n in self.params.index.get_level_values("term")]

    def _estimate_constraints(
        self, r_matrix: Any, covariance: np.ndarray | None = None
    ) -> _Contrasts:
        """Parse and estimate `r_matrix`. `covariance` is `cov_params`, if built."""
        model = self._model
        estimates, ids = model.profiled_estimates, model.parameter_ids
        matrix, constants = _parse_constraints(r_matrix, self.params.index, ids)
        # Merge the copies of a shared coefficient, so that they cancel exactly.
        used = np.flatnonzero(matrix.any(axis=0))
        distinct_ids, first = np.unique(ids[used], return_index=True)
        matrix = matrix[:, used] @ (ids[used, None] == distinct_ids)
        if not matrix.any(axis=1).all():
            raise LotusError(
                "A constraint compares a coefficient with itself, since the leaves "
                "share it. Name it under one leaf only."
            )
        used = used[first]
        if estimates.profile_mask[used].any():
            warn(
                "A constraint involves a coefficient with no finite maximum likelihood "
                "estimate, so its Wald test is unreliable. pvalues and conf_int() use "
                "the profile likelihood."
            )
        if covariance is None:
            covariance = model.build_covariance_matrix()
        covariance = covariance[np.ix_(used, used)]
        if np.isnan(covariance).any():
            raise LotusError(
                "cov_params() has NaN for these coefficients. If the model was loaded "
                "from a file of format 1, fit it again."
            )
        effects = matrix @ estimates.values[used]
        df = combine_df(matrix**2 * covariance.diagonal(), estimates.df[used])
        return _Contrasts(
            effects, effects - constants, matrix @ covariance @ matrix.T, df
        )


def select_term_columns(
    column_terms: np.ndarray, skip_single: bool, combine_terms: Sequence[str] | None
) -> list[tuple[str, np.ndarray]]:
    """Return the rows of `wald_test_terms`, each with a mask of `column_terms`."""
    masks = {name: column_terms == name for name in dict.fromkeys(column_terms)}
    selected = [item for item in masks.items() if item[1].sum() > 1 or not skip_single]
    for substring in combine_terms or ():
        mask = np.array([substring in name for name in column_terms])
        if not mask.any():
            raise LotusError(
                f"combine_terms has {substring!r}, which is in no term of this "
                f"model. Use part of one of {list(masks)}."
            )
        selected.append((substring, mask))
    return selected


def _test_jointly(contrasts: _Contrasts, scalar: bool) -> ContrastResults:
    """Return ``d' V⁺ d``, on as many degrees of freedom as the rank of V."""
    errors = np.sqrt(contrasts.covariance.diagonal())
    eigenvalues, eigenvectors = np.linalg.eigh(
        divide_or_zero(contrasts.covariance, np.outer(errors, errors))
    )
    is_kept = eigenvalues > _RANK_TOLERANCE * eigenvalues[-1]
    scores = divide_or_zero(contrasts.differences, errors) @ eigenvectors[:, is_kept]
    statistic, rank = float(np.sum(scores**2 / eigenvalues[is_kept])), len(scores)
    if np.isinf(contrasts.df).all():
        value = statistic if scalar else np.array([[statistic]])
        return ContrastResults(statistic=value, distribution="chi2", df_denom=rank)
    ratio, denominator_df = convert_wald_to_f(statistic, rank, contrasts.df)
    value = ratio if scalar else np.array([[ratio]])
    return ContrastResults(F=value, df_num=rank, df_denom=denominator_df)


def _name_coefficients(index: pd.Index, ids: np.ndarray) -> dict[str, int]:
    """Map every name that a constraint may use to its position in `index`."""
    names, positions_by_alias = {}, defaultdict(list)
    for position, (*keys, term) in enumerate(index.to_frame().itertuples(index=False)):
        levels = zip(index.names[:-1], keys, strict=True)
        parts = [*(f"{level}[{key}]" for level, key in levels), term]
        names[":".join(parts)] = position
        for start in range(1, len(parts)):
            positions_by_alias[":".join(parts[start:])].append(position)
    for alias, positions in positions_by_alias.items():
        if len(set(ids[positions])) == 1:
            names.setdefault(alias, positions[0])
    return names


def _parse_constraints(
    r_matrix: Any, index: pd.Index, ids: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return R and q of ``R b = q``, for coefficients with this `index` and `ids`."""
    positions = _name_coefficients(index, ids)
    items = r_matrix if isinstance(r_matrix, list | Mapping) else [r_matrix]
    is_text = all(isinstance(item, str) for item in items)
    names = list(positions)[: None if is_text else len(index)]
    if isinstance(r_matrix, tuple) and len(r_matrix) == 2:
        r_matrix = _align_columns(r_matrix[0], index), r_matrix[1]
    try:
        constraint = DesignInfo(names).linear_constraint(
            _align_columns(r_matrix, index)
        )
        matrix = np.zeros((len(constraint.coefs), len(index)))
        np.add.at(matrix.T, [positions[name] for name in names], constraint.coefs.T)
    except (PatsyError, ValueError, TypeError) as error:
        examples = ", ".join(map(repr, names[: len(index)][-3:]))
        raise LotusError(
            f"Invalid r_matrix: {error}\nPass text with names such as {examples}, or a "
            f"matrix with a column for each of the {len(index)} params."
        ) from None
    if not np.isfinite(matrix).all():
        raise LotusError("r_matrix has a missing or infinite value. Replace it by 0.")
    return matrix, constraint.constants.ravel()


def _align_columns(matrix: Any, index: pd.Index) -> Any:
    """Order a labeled `matrix` as `index`, with 0 for the labels that it lacks."""
    if isinstance(matrix, pd.Series):
        matrix = matrix.to_frame().T
    if not isinstance(matrix, pd.DataFrame):
        return matrix
    if isinstance(matrix.columns, pd.RangeIndex):
        return matrix.to_numpy()
    labels = set(index)
    if unknown := [label for label in matrix.columns if label not in labels]:
        raise LotusError(f"The label {unknown[0]!r} is not in params.index.")
    return matrix.reindex(columns=index, fill_value=0).to_numpy()
