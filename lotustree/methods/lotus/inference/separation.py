"""Profile the coefficients of the leaves that have Firth's estimates."""

from collections.abc import Mapping, Sequence

import numpy as np

from lotustree.glm.profiled_information import RowGroups
from lotustree.glm.profiles.joint import compute_firth_profiles
from lotustree.glm.profiles.objectives import GroupedLogisticData
from lotustree.glm.separating_terms import find_separating_terms
from lotustree.inference.separation import Separation
from lotustree.methods.lotus.leaf_model import LeafModel
from lotustree.methods.lotus.node_fitting import NodeFitter


def profile_separated_leaves(
    fitter: NodeFitter,
    leaf_models: Mapping[int, LeafModel],
    uses_firth: np.ndarray,
    regressor_names: Sequence[str],
) -> Separation:
    """Return the profiles and separating regressors of the leaves in `uses_firth`."""
    separation, stop = Separation({}, {}), 0
    for node_index, model in leaf_models.items():
        start, stop = stop, stop + 1 + len(model.columns)
        if not uses_firth[node_index]:
            continue
        model_index = fitter.grown.node_models.first[node_index]
        design, rows = fitter.select_leaf_data(node_index, model_index)
        data = GroupedLogisticData(
            design.T[1:],
            rows.y,
            np.asarray(rows.counts, float)
            * (1.0 if rows.var_weights is None else rows.var_weights),
            np.zeros(len(design)) if rows.offset is None else rows.offset,
            RowGroups(np.array([0, len(design)])),
        )
        profiles = compute_firth_profiles(
            data,
            np.append(model.intercept, model.slopes),
            model.build_uncentering_matrix(),
        )
        separation.profiles.update({start + j: profiles[j] for j in profiles})
        if np.ptp(data.y):
            separation.terms[node_index] = tuple(
                regressor_names[model.columns[j]]
                for j in find_separating_terms(data.x, data.y, data.groups)
            )
    return separation
