"""statsmodels' `GLMResults`, extended to read new data through the model's encoder."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.genmod.generalized_linear_model import GLMResults

from lotustree.errors import LotusError
from lotustree.formula.encoder import Encoder
from lotustree.formula.frames import FrameReader
from lotustree.formula.offsets import read_offsets, resolve_offset_arguments
from lotustree.results.contrasts import select_term_columns
from lotustree.results.node_glm import build_centered_design


@dataclass(frozen=True)
class GLMDesignSpec:
    """How to build a GLM's design matrix from a DataFrame. It holds no rows.

    Attributes
    ----------
    encoder : Encoder
    build_regressors : callable
        Maps the encoded columns to an array of regressors by rows, without the
        intercept. It must pickle.
    centers : ndarray
        What is subtracted from each regressor.
    term_names : sequence of str
        The formula term of each regressor.
    compute_shared_offset : callable or None
        Maps a DataFrame to the part of the offset that is due to shared terms.
    """

    encoder: Encoder
    build_regressors: Callable[[np.ndarray], np.ndarray]
    centers: np.ndarray
    term_names: Sequence[str]
    compute_shared_offset: Callable[[Any], np.ndarray] | None = None

    @property
    def has_composite_offset(self) -> bool:
        """Whether the fitted offset has other parts than the user's offset."""
        return self.encoder.design_spec.has_exposure or bool(self.compute_shared_offset)

    def build_design(self, table: FrameReader) -> np.ndarray:
        """Return the design matrix of `table`, as rows by columns."""
        columns = encode_regressors(self.encoder, table.frame)
        return build_centered_design(self.build_regressors(columns), self.centers)

    def read_offset(self, table: FrameReader, offset: Any, exposure: Any) -> Any:
        """Return the offsets of `table`, with the logarithms of any exposures."""
        design_spec = self.encoder.design_spec
        # As in statsmodels, any model takes either argument.
        design_spec = replace(
            design_spec,
            has_offset=design_spec.has_offset or offset is not None,
            has_exposure=design_spec.has_exposure or exposure is not None,
        )
        arguments = resolve_offset_arguments(design_spec, offset, exposure)
        offsets, _ = read_offsets(table, *arguments, np.ones(table.row_count, bool))
        if self.compute_shared_offset is None:
            return offsets
        return self.compute_shared_offset(table.frame) + (
            0 if offsets is None else offsets
        )


class FormulaGLMResults(GLMResults):
    """`GLMResults` that match a DataFrame's columns by name, and test whole terms."""

    design_spec: GLMDesignSpec

    def predict(
        self,
        exog: Any = None,
        transform: bool = True,
        exposure: Any = None,
        offset: Any = None,
        which: str = "mean",
    ) -> Any:
        """Predict from a DataFrame by column name, or from an array by position.

        Parameters
        ----------
        exog : DataFrame, dict, Series or array, optional
            Named values are the formula's inputs. An array is a design matrix.
        transform : bool
            If False, a DataFrame too is a design matrix.
        offset, exposure : str, float or array, optional
            For a DataFrame, the defaults are the model's columns.
        which
            As in statsmodels' `GLM.predict`.

        Returns
        -------
        Series or ndarray
            A Series on the index of `exog`. A row that the fit would have dropped
            for a missing value gets NaN.
        """
        exog, offset, exposure = self._encode_exog(exog, offset, exposure, transform)
        return super().predict(exog, exposure=exposure, offset=offset, which=which)

    def get_prediction(
        self,
        exog: Any = None,
        exposure: Any = None,
        offset: Any = None,
        transform: bool = True,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        """Return statsmodels' predictions with standard errors and intervals.

        `exog`, `exposure`, `offset` and `transform` are as in `predict`. The other
        arguments are those of `GLMResults.get_prediction`.
        """
        exog, offset, exposure = self._encode_exog(exog, offset, exposure, transform)
        return super().get_prediction(exog, exposure, offset, False, *args, **kwargs)

    def wald_test_terms(
        self,
        skip_single: bool = False,
        extra_constraints: Any = None,
        combine_terms: Sequence[str] | None = None,
        scalar: bool = True,
    ) -> Any:
        """Test all columns of each term jointly. The arguments are statsmodels'."""
        column_terms = np.array(["Intercept", *self.design_spec.term_names], object)
        identity = np.eye(len(column_terms))
        masks = select_term_columns(column_terms, skip_single, combine_terms)
        constraints = [(name, identity[mask]) for name, mask in masks]
        constraints += extra_constraints or []
        # With no patsy design every column is a term, so skip_single omits them all.
        return super().wald_test_terms(True, constraints, scalar=scalar)

    def _encode_exog(
        self, exog: Any, offset: Any, exposure: Any, transform: bool
    ) -> tuple[Any, Any, Any]:
        """Return the design matrix, offset and exposure to pass to statsmodels."""
        spec, names = self.design_spec, self.model.exog_names
        table = _convert_to_table(exog, spec.encoder) if transform else None
        is_overridden = offset is not None or exposure is not None
        if exog is None and is_overridden and spec.has_composite_offset:
            raise LotusError(
                "This fit's offset includes exposures or shared terms, so offset= and "
                "exposure= need the data too, as in predict(data, exposure=1)."
            )
        if table is None:
            return exog, offset, exposure
        if set(table.labels) == set(names):  # already a design matrix
            return table.frame[names], offset, exposure
        design = pd.DataFrame(spec.build_design(table), table.index, names)
        return design, spec.read_offset(table, offset, exposure), None


def attach_design_spec(results: Any, spec: GLMDesignSpec) -> Any:
    """Turn the wrapped `results` of `fit_glm` into `FormulaGLMResults`, in place."""
    # GLM.fit has no hook for the class of its results.
    results._results.__class__ = FormulaGLMResults
    results._results.design_spec = spec
    return results


def encode_regressors(encoder: Encoder, data: Any) -> np.ndarray:
    """Return the encoded columns of `data`, which needs no offsets or exposures."""
    design_spec = replace(
        encoder.design_spec,
        offset=None,
        has_offset=False,
        exposure=None,
        has_exposure=False,
    )
    return replace(encoder, design_spec=design_spec).transform(data).columns


def select_columns(encoder: Encoder, columns: Sequence[int]) -> Encoder:
    """Return an encoder that computes only `columns`, and needs only their inputs."""
    design_spec = encoder.design_spec
    used = design_spec.list_factor_indices(columns)
    new_index = {old: new for new, old in enumerate(used)}
    products = tuple(
        tuple(replace(p, factor=new_index[p.factor]) for p in parts)
        if all(p.factor in new_index for p in parts)
        else ()
        for parts in design_spec.columns
    )
    design_spec = replace(
        design_spec,
        factors=tuple(design_spec.factors[i] for i in used),
        columns=products,
        output_columns=tuple(columns),
    )
    return replace(encoder, design_spec=design_spec)


def _convert_to_table(exog: Any, encoder: Encoder) -> FrameReader | None:
    """Return `exog` as a table, or None if its values have no column names."""
    if isinstance(exog, pd.Series):
        if exog.name in encoder.design_spec.inputs:
            return FrameReader(exog.to_frame())
        if exog.index.inferred_type == "string":
            return FrameReader(exog.to_frame().T.infer_objects())
    if isinstance(exog, Mapping):
        is_one_row = all(np.ndim(value) == 0 for value in exog.values())
        return FrameReader(pd.DataFrame([exog] if is_one_row else exog))
    return FrameReader(exog) if hasattr(exog, "columns") else None
