"""Run R's rpart on a public dataset.

``python -m tests.benchmarks.rpart_peer`` rewrites the trees that the tests store.
"""

import json
import subprocess
import tempfile
from pathlib import Path

from tests.methods.hybrid.rpart_trees import RPART_MIN_LEAF, RPART_TREES_PATH
from tests.public_datasets import load_dataset, load_manifest

_SETUP = """
library(rpart)
d <- read.csv("{path}", na.strings = "")
for (x in c("y", {nominal})) d[[x]] <- factor(d[[x]])
grow <- function(cp, xval) rpart(
    y ~ ., d, method = "class", parms = list(split = "information"),
    control = rpart.control(
        minbucket = {min_leaf}, minsplit = 2 * {min_leaf}, cp = cp, xval = xval))
"""
# At cp = 0 rpart drops the splits that leave both sides' majority class as it was.
_DESCRIBE = """
fit <- grow(-1, 0); f <- fit$frame; s <- fit$splits; at <- 0
for (i in seq_len(nrow(f))) {
    cat(rownames(f)[i], f$n[i], f$yval2[i, 3], "")
    if (f$var[i] != "<leaf>") for (k in 0:(f$ncompete[i] + f$nsurrogate[i])) {
        at <- at + 1
        cat(k > f$ncompete[i], rownames(s)[at], sprintf("%.8g", s[at, "improve"]), "")
    }
    cat("\n")
}
"""
_TIME = "cat(min(replicate({repeats}, system.time(grow(0, 10))[['elapsed']])))"


def _run_script(name, min_leaf, script):
    metadata, (data, _) = load_manifest()[name], load_dataset(name)
    names = metadata["quantitative"] + metadata["nominal"] + metadata["ordinal"]
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "data.csv"
        data[names].assign(y=data[metadata["response"]]).to_csv(path, index=False)
        nominal = ", ".join(f'"{x}"' for x in metadata["nominal"]) or "NULL"
        setup = _SETUP.format(path=path.as_posix(), nominal=nominal, min_leaf=min_leaf)
        (Path(directory) / "run.R").write_text(setup + script)
        return subprocess.check_output(["Rscript", "run.R"], cwd=directory, text=True)


def measure_rpart_time(name, min_leaf, repeats):
    """Return rpart's minimum time to grow and cross-validate, excluding loading."""
    return float(_run_script(name, min_leaf, _TIME.format(repeats=repeats)))


def read_rpart_nodes(name, min_leaf):
    """Return each node's rows, events, splits with gains, and surrogates."""
    nodes = {}
    for line in _run_script(name, min_leaf, _DESCRIBE).splitlines():
        number, rows, events, *rest = line.split()
        splits, surrogates = {}, {}
        for k in range(0, len(rest), 3):
            is_surrogate, variable, value = rest[k : k + 3]
            if is_surrogate == "TRUE":
                surrogates[variable] = float(value)
            else:  # rpart's improvement is half the drop in deviance
                splits[variable] = 2 * float(value)
        nodes[number] = [int(rows), int(events), splits, surrogates]
    return nodes


if __name__ == "__main__":
    entries = []
    for name, min_leaf in RPART_MIN_LEAF.items():
        lines = [
            f'"{k}": {json.dumps(v)}'
            for k, v in read_rpart_nodes(name, min_leaf).items()
        ]
        entries.append(f'"{name}": {{\n' + ",\n".join(lines) + "\n}")
    RPART_TREES_PATH.write_text("{\n" + ",\n".join(entries) + "\n}\n")
