"""Remove the labels that the model does not use, since they may be personal data."""

from collections.abc import Iterable
from dataclasses import replace

from lotustree.formula.encoder import Encoder


def remove_unused_levels(encoder: Encoder, used_columns: Iterable[int]) -> Encoder:
    """Return `encoder` with levels only for the factors behind `used_columns`.

    A categorical factor without levels encodes every value as missing. The other
    factors keep all their levels, which distinguish seen from unseen labels.
    """
    design_spec = encoder.design_spec
    used_factor_indices = set(design_spec.list_factor_indices(used_columns))
    factors = tuple(
        factor if index in used_factor_indices else replace(factor, levels=())
        for index, factor in enumerate(design_spec.factors)
    )
    design_spec = replace(design_spec, factors=factors)
    variables = tuple(
        replace(variable, levels=design_spec.get_column_factor(variable.column).levels)
        for variable in encoder.variables
    )
    return _redact_notes(replace(encoder, design_spec=design_spec, variables=variables))


def _redact_notes(encoder: Encoder) -> Encoder:
    """Replace each note that quotes labels, unless its variable keeps its levels."""
    factors = (*encoder.design_spec.factors, encoder.response_factor)
    names_with_levels = {factor.name for factor in factors if factor.levels}
    retained, replacements = {}, {}
    for note, name in encoder.label_notes.items():
        if name in names_with_levels:
            retained[note] = name
        else:
            replacements[note] = (
                f"{name} had a note on its labels, which are not saved."
            )
    notes = tuple(replacements.get(note, note) for note in encoder.notes)
    return replace(encoder, notes=notes, label_notes=retained)
