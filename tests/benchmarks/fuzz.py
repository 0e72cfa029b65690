"""Search for exceptions other than LotusError, and for slow inputs.

Run ``python -m tests.benchmarks.fuzz TARGET [SECONDS [FIRST_SEED]]``, where the
target is ``formulas``, ``files`` or ``tables``.
"""

import itertools
import random
import sys
import tempfile
import time
import traceback
import warnings
from collections import Counter
from contextlib import suppress
from functools import cache
from pathlib import Path

import lotustree
from tests.export.fitted import CASES, fit_case, simulate_outcomes
from tests.export.mutation import is_rejected, mutate_random_value, write_modified_file
from tests.formula.encoding import simulate_small_data
from tests.formula.fuzzing import draw_formula, is_accepted
from tests.formula.messy import draw_messy_case, is_fitted

DATA, NEW_DATA = simulate_small_data(30), simulate_outcomes(1, 40, new=True)


def fuzz_formula(seed, path):
    return is_accepted(draw_formula(random.Random(seed)), DATA)


def fuzz_dataset(seed, path):
    return is_fitted(*draw_messy_case(seed), path)


@cache
def _serialize_model(case, path):
    fit_case(case).prune(3).save(path)
    return path.read_text()


def fuzz_saved_file(seed, path):
    rng = random.Random(seed)
    text = _serialize_model(rng.choice(list(CASES)), path)
    if rng.random() < 0.1:
        raw, offset = text.encode(), rng.randrange(len(text))
        path.write_bytes(
            raw[:offset] + rng.randbytes(2) + raw[offset + rng.randrange(9) :]
        )
    else:
        write_modified_file(text, path, lambda model: mutate_random_value(model, rng))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # a mutated estimate of 1e308 overflows
        if is_rejected(path, NEW_DATA):
            return False
        loaded = lotustree.load(path)
        with suppress(lotustree.LotusError):
            loaded.summary(detail=True).as_text()
            loaded.nodes, loaded.conf_int(), loaded.rules(), loaded.to_sql("t")
    return True


def run_benchmark(target, seconds=60, first_seed=0):
    run_trial = {
        "formulas": fuzz_formula,
        "files": fuzz_saved_file,
        "tables": fuzz_dataset,
    }[target]
    outcome_counts, slowest = Counter(), (0.0, None)
    deadline = time.process_time() + float(seconds)
    with tempfile.TemporaryDirectory() as directory:
        for seed in itertools.count(int(first_seed)):
            if (start := time.process_time()) > deadline:
                break
            try:
                outcome = (
                    "accepted"
                    if run_trial(seed, Path(directory, "m.json"))
                    else "refused"
                )
            except Exception as error:
                frames = traceback.extract_tb(error.__traceback__)
                frame = [f for f in frames if "site-packages" not in f.filename][-1]
                outcome = f"{type(error).__name__} at {frame.filename}:{frame.lineno}"
                if outcome not in outcome_counts:
                    print(f"seed {seed}: {outcome}: {error!s:.100}", flush=True)
            outcome_counts[outcome] += 1
            slowest = max(slowest, (time.process_time() - start, seed))
    print(f"{outcome_counts.total()} inputs")
    print(f"slowest: {slowest[0]:.1f} s (seed {slowest[1]})")
    for outcome, count in outcome_counts.most_common():
        print(f"{count:8} {outcome}")
    return bool(outcome_counts.keys() - {"accepted", "refused"})


if __name__ == "__main__":
    sys.exit(run_benchmark(*sys.argv[1:]))
