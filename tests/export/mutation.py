"""Modify a saved file and recompute its checksum, so that validation is reached."""

import json

import pandas as pd

import lotustree
from lotustree.export.files import compute_checksum
from tests.export.fitted import predict_frame

INVALID_VALUES = [
    None,
    True,
    -1,
    0,
    1,
    2,
    7,
    10**6,
    2**31,
    2**63,
    10**400,
    0.5,
    -1e308,
    1e308,
]
INVALID_VALUES += [
    "",
    "x",
    "nan",
    "inf",
    "nominal",
    "date",
    "Q('x')",
    "(",
    "\ud800",
    [],
    [0],
    {},
]


def mutate_random_value(model, rng):
    """Replace, delete or duplicate one value, selected by a random walk."""
    container, key = [model], 0
    while isinstance(container[key], dict | list) and container[key]:
        container = container[key]
        key = rng.choice(
            list(container) if isinstance(container, dict) else range(len(container))
        )
        if rng.random() < 0.08:
            break
    value, draw = container[key], rng.random()
    if draw < 0.1:
        del container[key]
    elif draw < 0.2 and isinstance(container, list):
        container.insert(rng.randrange(len(container)), value)
    elif draw < 0.2:
        container[rng.choice(["0", "3", "99", "9" * 19, "x"])] = container.pop(key)
    elif draw < 0.4:
        container[key] = rng.choice(
            list(container.values()) if isinstance(container, dict) else container
        )
    elif draw < 0.6 and isinstance(value, int | float):
        container[key] = (
            not value if isinstance(value, bool) else value + rng.choice([-1, 1, 40])
        )
    elif draw < 0.7 and isinstance(value, dict) and len(value.get("shape", ())) == 1:
        value["data"] = value["data"][1:]
        value["shape"] = [len(value["data"])]
    else:
        container[key] = rng.choice(INVALID_VALUES)


def write_modified_file(text, path, modify_model):
    contents = json.loads(text)
    modify_model(contents["model"])
    path.write_text(
        json.dumps({**contents, "sha256": compute_checksum(contents["model"])})
    )


def is_rejected(path, data: pd.DataFrame):
    """Return whether loading or predicting raises LotusError; others propagate."""
    try:
        predict_frame(lotustree.load(path), data)
    except lotustree.LotusError:
        return True
    return False


def list_leaf_paths(value, path=()):
    """List the key path of every scalar in the JSON `value`."""
    if not isinstance(value, dict | list):
        return [path]
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return [leaf for key, item in items for leaf in list_leaf_paths(item, (*path, key))]
