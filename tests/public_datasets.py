"""The public datasets in the directory LOTUSTREE_DATA."""

import json
import os
from pathlib import Path

import pandas as pd
import pytest


def get_data_directory():
    if not os.environ.get("LOTUSTREE_DATA"):
        pytest.skip("set LOTUSTREE_DATA to the directory of public datasets")
    return Path(os.environ["LOTUSTREE_DATA"])


def load_manifest():
    return json.loads((get_data_directory() / "manifest.json").read_text())


def load_dataset(name):
    """Return a DataFrame, and the formula that gives each variable its usual role."""
    metadata = load_manifest()[name]
    terms = [f"n({x})" for x in metadata["quantitative"]]
    terms += [f"c({x})" for x in metadata["nominal"]]
    terms += [f"o({x})" for x in metadata["ordinal"]]
    data = pd.read_csv(get_data_directory() / f"{name}.csv.gz")
    return data, f"{metadata['response']} ~ {' + '.join(terms)}"
