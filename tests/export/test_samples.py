import json

import pytest

import lotustree
from lotustree.export.schema import FORMAT_VERSION
from tests.export import samples
from tests.export.samples import SAMPLES_DIRECTORY, studies

MODEL_PATHS = samples.list_model_paths()
SAMPLE_IDS = [path.relative_to(SAMPLES_DIRECTORY).as_posix() for path in MODEL_PATHS]


@pytest.mark.parametrize("path", MODEL_PATHS, ids=SAMPLE_IDS)
def test_sample_of_any_version_gives_its_stored_tables(path):
    samples.check_sample(path)


def test_every_version_has_samples():
    versions = {sample_id.partition("/")[0] for sample_id in SAMPLE_IDS}
    assert versions >= {f"v{version}" for version in range(1, FORMAT_VERSION + 1)}


def test_current_version_samples_round_trip(tmp_path):
    samples.write_samples(tmp_path)
    paths = samples.list_model_paths(tmp_path)
    assert len(paths) == len(samples.TRANSFORM_CASES) + len(studies.CASES)
    for path in paths:
        samples.check_sample(path)
    with pytest.raises(FileExistsError):
        samples.write_samples(tmp_path)
    tables_path = paths[0].with_name("lotus.tables.json")
    tables_path.write_text(json.dumps({"predict": {"0": [0.5] * 40}}))
    with pytest.raises(AssertionError, match="predict"):
        samples.check_sample(tables_path.with_name("lotus.model.json"))


def test_format_1_keeps_a_rebased_reference_level():
    loaded = lotustree.load(SAMPLES_DIRECTORY / "v1/studies/lotus-rebased.model.json")
    summary = " ".join(loaded.summary().as_text().split())
    assert "The reference level of stage is absent" in summary
