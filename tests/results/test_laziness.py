"""Estimates and predictions do not evaluate the costly fields of the record."""

import pytest

from lotustree import datasets, lotus

COSTLY_FIELDS = {"selection_adjustment", "split_tests", "search_record", "baseline"}


@pytest.mark.parametrize("preset", ["paper", "accurate"])
def test_costly_fields_are_evaluated_only_on_first_use(preset):
    data = datasets.birth()
    model = lotus("low ~ n(age) + n(lwt) + s(ptl)", data)
    results = model.fit(preset=preset, n_boot=5)
    assert results.params.notna().all()
    assert len(results.predict(data)) == len(data)
    assert COSTLY_FIELDS.isdisjoint(vars(results._model))
    results.summary()
    results.evaluate()
    assert COSTLY_FIELDS.issubset(vars(results._model))
