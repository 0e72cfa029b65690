"""The schema matches the records, and the format 1 migration matches the schema."""

import json
from dataclasses import dataclass, field

import pytest

import lotustree
from lotustree.export.codec import deserialize, serialize
from tests.export import samples
from tests.export.mutation import write_modified_file

FORMAT_1_PATHS = sorted(samples.SAMPLES_DIRECTORY.glob("v1/**/*.model.json"))


@dataclass
class Interval:
    lower: float
    upper: float
    cache: int = field(default=0, metadata={"saved": False})


def test_file_keys_are_independent_of_attribute_names():
    schema = {"min": "lower", "max": "upper"}
    assert serialize([Interval(1.0, 2.0)], schema) == [{"min": 1.0, "max": 2.0}]
    assert deserialize({"min": 1, "max": 2}, Interval, schema) == Interval(1.0, 2.0)


@pytest.mark.parametrize(
    "schema",
    [
        None,
        {"min": "lower"},
        {"min": "lower", "max": "high"},
        {"min": "lower", "max": "upper", "top": "upper"},
        {"min": "lower", "max": "upper", "cache": "cache"},
    ],
)
def test_schema_that_differs_from_its_record_raises(schema):
    with pytest.raises(TypeError, match="Interval does not match.*schema.py"):
        serialize(Interval(1.0, 2.0), schema)
    with pytest.raises(TypeError, match="Interval does not match.*schema.py"):
        deserialize({"min": 1, "max": 2}, Interval, schema)


@pytest.mark.parametrize("path", FORMAT_1_PATHS, ids=lambda path: path.stem)
def test_format_1_model_can_be_saved_in_the_current_format(path, tmp_path):
    loaded, new_path = lotustree.load(path), tmp_path / "model.json"
    loaded.save(new_path)
    contents = json.loads(new_path.read_text())
    assert contents["version"] > 1
    assert contents["method"] in {"lotus", "cart_logit", "mlrp"}
    expected = loaded.summary(detail=True).as_text()
    assert lotustree.load(new_path).summary(detail=True).as_text() == expected


def test_migration_reads_rebased_references_from_the_notes(tmp_path):
    path = samples.SAMPLES_DIRECTORY / "v1/studies/lotus-rebased.model.json"
    lotustree.load(path).save(tmp_path / "model.json")
    model = json.loads((tmp_path / "model.json").read_text())["model"]
    assert any(model["rebased_references"])
    for note, references in zip(
        model["node_notes"], model["rebased_references"], strict=True
    ):
        dummy_name = note.partition("its dummies are against ")[2]
        assert references == ({"stage": dummy_name} if dummy_name else {})


def test_deeply_nested_format_1_file_is_rejected(tmp_path):
    path, nested = tmp_path / "model.json", json.loads("[" * 2000 + "]" * 2000)
    text = FORMAT_1_PATHS[0].read_text()
    write_modified_file(text, path, lambda model: model.update(encoder=nested))
    with pytest.raises(lotustree.LotusError, match="corrupt"):
        lotustree.load(path)
