import json
import os
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from lotustree import LotusError, load
from lotustree.export import files
from tests.export.fitted import CASES, fit, fit_case, predict_frame, simulate_outcomes
from tests.export.mutation import is_rejected, write_modified_file

NEW_DATA = simulate_outcomes(1, 60, new=True)
METHODS = sorted({name.partition("-")[0] for name in CASES})


@pytest.fixture
def path(tmp_path):
    fit_case("hybrid").save(tmp_path / "model.json")
    return tmp_path / "model.json"


@pytest.mark.parametrize("case", CASES)
def test_loaded_model_equals_saved_model(case, path):
    results = fit_case(case)
    results.save(path)
    loaded, text = load(path), path.read_text()
    assert type(loaded) is type(results)
    assert predict_frame(loaded, NEW_DATA).equals(predict_frame(results, NEW_DATA))
    for name in ("nodes", "params", "bse", "pvalues", "pruning_table"):
        assert getattr(loaded, name).equals(getattr(results, name)), name
    assert loaded.summary(True).as_text() == results.summary(True).as_text()
    assert loaded.to_sql("t") == results.to_sql("t")
    pickle.loads(pickle.dumps(loaded)).save(path)
    assert path.read_text() == text
    json.loads(text, parse_constant=pytest.fail)


def test_a_new_process_predicts_identically(tmp_path):
    NEW_DATA.to_pickle(tmp_path / "rows")
    for case in METHODS:
        fit_case(case).save(tmp_path / case)
    script = (
        "import sys, lotustree, pandas as pd\n"
        "for path in sys.argv[2:]:\n"
        "    lotustree.load(path).predict(pd.read_pickle(sys.argv[1])).to_pickle(path)"
    )
    paths = [tmp_path / name for name in ("rows", *METHODS)]
    subprocess.run([sys.executable, "-Wignore", "-c", script, *paths], check=True)
    for case in METHODS:
        actual = pd.DataFrame(pd.read_pickle(tmp_path / case)).to_numpy()
        expected = predict_frame(fit_case(case), NEW_DATA).to_numpy()[
            :, -actual.shape[1] :
        ]
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("case", METHODS)
def test_file_contains_no_training_rows(case, path):
    data = simulate_outcomes(0, 2000)
    fit(case, data, "n(x) + c(grade)").prune(3).save(path)
    text = path.read_text()
    # Only split thresholds and clip bounds are data values.
    assert sum(repr(x) in text for x in data["x"].dropna()) < 20
    loaded = load(path)
    for call in (loaded.predict, lambda: loaded.prune(1), lambda: loaded.fittedvalues):
        with pytest.raises(LotusError, match="training data"):
            call()


def test_load_binds_user_functions(path):
    def compress(x):
        return np.tanh(x)

    results = fit("hybrid", simulate_outcomes(0), "n(compress(x)) + grade")
    results.save(path)
    with pytest.raises(LotusError, match=r"functions=\{'compress': \.\.\.\}"):
        load(path)
    assert (
        load(path, {"compress": compress})
        .predict(NEW_DATA)
        .equals(results.predict(NEW_DATA))
    )


def test_save_rejects_unloadable_expression(tmp_path):
    results = fit("hybrid", simulate_outcomes(0), "c(g.str.contains('a')) + x")
    with pytest.raises(LotusError, match=r"\.contains"):
        results.save(tmp_path / "model.json")
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize(
    "code",
    [
        "open({0!r}, 'w') and Q('pos')",
        "__import__('pathlib').Path({0!r}).touch() + Q('pos')",
        "Q('pos').to_csv({0!r})",
        "np.save({0!r}, Q('pos'))",
        "np.log.__class__(Q('pos'))",
        "[Q('pos') for _ in (1,)][0]",
        "Q('pos') * 9 ** 9 ** 9 ** 9",
    ],
)
def test_no_code_in_a_file_is_run(code, path):
    marker_path = path.with_name("marker_path.npy")

    def modify_model(model):
        model["encoder"]["design_spec"]["factors"][0]["expression"] = code.format(
            str(marker_path)
        )

    write_modified_file(path.read_text(), path, modify_model)
    assert is_rejected(path, NEW_DATA)
    assert not marker_path.exists()


@pytest.mark.parametrize(
    ("modify_model", "message"),
    [
        (lambda content: b"", "corrupt"),
        (
            lambda content: content[: len(content) // 2],
            "corrupt: it is not complete JSON",
        ),
        (lambda content: content.replace(b"0.5", b"0.6", 1), "corrupt: its checksum"),
        (
            lambda content: content.replace(b'"version": 2', b'"version": 3'),
            "newer.*Upgrade",
        ),
        (
            lambda content: content.replace(b'"version": 2', b'"version": "1"'),
            "corrupt",
        ),
        (
            lambda content: content.replace(b'"method": "', b'"method": "x'),
            "corrupt.*method",
        ),
        (lambda content: b'{"format": "onnx"}', "not a saved lotustree model"),
        (lambda content: b'["lotustree"]', "not a saved lotustree model"),
        (lambda content: pickle.dumps({}), "read a pickle with pickle.load"),
        (lambda content: b"[" * 10**6 + b'"lotustree"', "corrupt"),
        (
            lambda content: b'["lotustree"' + b",[]" * files.MAX_RECORDS + b"]",
            "too large",
        ),
    ],
)
def test_invalid_file_error_names_path_and_cause(modify_model, message, path):
    path.write_bytes(modify_model(path.read_bytes()))
    with pytest.raises(LotusError, match=f"model.json.*{message}"):
        load(path)


def test_an_oversized_file_is_not_read(path):
    os.truncate(path, files.MAX_BYTES + 1)
    with pytest.raises(LotusError, match="limit of 250,000,000 bytes"):
        load(path)


def test_reformatted_json_loads(path):
    text = json.dumps(json.loads(path.read_text()), indent=1, sort_keys=True)
    path.write_text(text, "utf-8-sig", newline="\r\n")
    assert load(path).params.equals(fit_case("hybrid").params)


@pytest.mark.parametrize(
    "modify_model",
    [
        lambda model, leaf: model["leaf_models"][leaf].update(required_column=99),
        lambda model, leaf: model["fallback_models"][leaf][0].update(columns=[99]),
        lambda model, leaf: model["fallback_models"].pop(leaf),
        lambda model, leaf: model["leaf_models"][leaf].update(intercept="nan"),
        lambda model, leaf: model["split_tests"]["log_p_value"]["data"].__setitem__(
            0, 1e9
        ),
        lambda model, leaf: model["fit_parameters"].update(min_leaf=10**400),
        lambda model, leaf: model["encoder"].update(response_name="\ud800"),
    ],
)
def test_inconsistent_lotus_file_is_rejected(modify_model, path):
    fit_case("lotus-simple").prune(2).save(path)
    write_modified_file(
        path.read_text(),
        path,
        lambda model: modify_model(model, min(model["leaf_models"])),
    )
    with pytest.raises(LotusError, match="corrupt"):
        load(path)


def test_failed_save_preserves_existing_file(path, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError("No space left on device")

    original_bytes = path.read_bytes()
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        fit_case("mlrp").save(path)
    assert path.read_bytes() == original_bytes
    assert os.listdir(path.parent) == [path.name]


@pytest.mark.skipif(os.name != "posix", reason="needs links and file modes")
def test_save_preserves_symlink_and_file_mode(path):
    link = path.with_name("link.json")
    link.symlink_to(path)
    path.chmod(0o600)
    fit_case("mlrp").save(link)
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o600
    assert load(path).leaves == fit_case("mlrp").leaves


def test_invalid_path_error_names_cause(tmp_path):
    with pytest.raises(FileNotFoundError, match="nowhere.model.json"):
        fit_case("mlrp").save(tmp_path / "nowhere" / "model.json")
    with pytest.raises(LotusError, match="directory"):
        fit_case("mlrp").save(tmp_path)
    with pytest.raises(TypeError):
        load(0)
