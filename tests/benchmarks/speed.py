"""Every speed and memory figure, as ratios measured in one run.

python -m tests.benchmarks.speed [PART ...] [--tables ...] [--limit SECONDS]

The unit of cost is one statsmodels GLM fit on the same rows and regressors.
"""

import argparse
import io
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import lotustree
from lotustree import cart_logit, lotus, mlrp
from tests.benchmarks import speed_encoding
from tests.benchmarks.datasets import (
    RESERVED_DATASETS,
    build_formula,
    list_paper_datasets,
    load_benchmark_dataset,
)
from tests.benchmarks.speed_peers import PEERS
from tests.benchmarks.timing import (
    measure_glm_time,
    measure_interleaved,
    measure_min_time,
    measure_peak_bytes,
    simulate_data,
)

SHAPES = {
    "small": {"row_count": 200, "numeric_count": 4, "text_count": 1},
    "tall": {"row_count": 100_000, "numeric_count": 10},
    "wide": {"row_count": 6000, "numeric_count": 500},
    "many levels": {
        "row_count": 20_000,
        "numeric_count": 5,
        "text_count": 2,
        "level_count": 500,
    },
    "rare events": {"row_count": 50_000, "numeric_count": 10, "intercept": -6},
    "incomplete": {
        "row_count": 20_000,
        "numeric_count": 10,
        "text_count": 2,
        "missing_rate": 0.1,
    },
}
FITS = {
    "lotus": (lotus, {}),
    "lotus, paper": (lotus, {"preset": "paper"}),
    "lotus, simple": (lotus, {"node_model": "simple"}),
    "lotus, stepwise": (lotus, {"node_model": "stepwise"}),
    "lotus, accurate": (lotus, {"preset": "accurate"}),
    "cart_logit": (cart_logit, {}),
    "mlrp": (mlrp, {}),
}


def print_table(title, rows):
    frame = pd.DataFrame.from_dict(rows, orient="index")
    print(f"\n{title}\n{frame.to_string(float_format='{:.3g}'.format)}", flush=True)
    return frame


def estimate_params(formula, data, method=lotus, **options):
    return method(formula, data).fit(**options).params


def measure_reference_time(formula, data):
    roles = lotus(formula, data).roles
    return measure_glm_time(data[[x for x in roles if roles[x] == "n"]], data.y)


def benchmark_datasets(arguments):
    large = [
        name
        for name in list_paper_datasets()
        if len(load_benchmark_dataset(name)[0]) >= 2000
    ]
    groups = {"the paper's": large, "reserved": list(RESERVED_DATASETS)[5:]}
    for title, names in (
        {"chosen": arguments.tables} if arguments.tables else groups
    ).items():
        rows = {}
        for name in names:
            data, formula = load_benchmark_dataset(name)
            job = partial(estimate_params, formula, data)
            glm, default, accurate, paper = measure_interleaved(
                partial(measure_reference_time, formula, data),
                partial(measure_min_time, job),
                partial(measure_min_time, partial(job, preset="accurate")),
                partial(measure_min_time, partial(job, preset="paper")),
                rounds=arguments.rounds,
            )
            rows[name] = {
                "seconds": default,
                "default": default / glm,
                "paper": paper / glm,
                "accurate": accurate / glm,
            }
        means = np.exp(np.log(print_table(f"GLM fits, {title} tables", rows)).mean())
        print("geometric means:", means.round(2).to_dict())


def benchmark_peers(arguments):
    rows = {}
    for name in arguments.tables or [
        "birth",
        "pima",
        "abalone",
        "pageblock",
        "california",
    ]:
        data, formula = load_benchmark_dataset(name)
        lotus_timer = partial(measure_min_time, partial(estimate_params, formula, data))
        roles = lotus(formula, data).roles
        dtypes = {x: "category" for x in roles if roles[x] == "c"}
        data, rows[name] = data[[*roles, "y"]].astype(dtypes), {}
        for peer, measure in PEERS.items():
            timers = lotus_timer, partial(measure, data, arguments.limit)
            lotus_time, peer_time = measure_interleaved(*timers, rounds=1)
            if peer_time < 1:  # short times are the noisiest
                lotus_time, peer_time = np.minimum(
                    [lotus_time, peer_time], measure_interleaved(*timers)
                )
            ratio = f"{min(peer_time, arguments.limit) / lotus_time:.1f}"
            rows[name][peer] = f"over {ratio}" if peer_time == np.inf else ratio
    print_table("A peer's time over ours; nan if it is absent or fails", rows)


def benchmark_scaling(arguments):
    rows, frames = {}, [simulate_data(n, 10) for n in (100_000, 1_000_000)]
    jobs = [partial(estimate_params, "y ~ .", data) for data in frames]
    timers = [
        partial(measure_min_time, partial(job, n_jobs=k))
        for job in jobs
        for k in (1, 2)
    ]
    times = measure_interleaved(*timers, rounds=arguments.rounds).reshape(2, 2)
    for data, job, (serial_time, parallel_time) in zip(
        frames, jobs, times, strict=True
    ):
        rows[f"{len(data):,} rows"] = {
            "seconds": parallel_time,
            "GLM fits": parallel_time / measure_reference_time("y ~ .", data),
            "one core / two": serial_time / parallel_time,
            "peak / data": measure_peak_bytes(partial(job, n_jobs=2)) / (8 * data.size),
        }
    times = print_table("LOTUS on ten regressors", rows).seconds
    print(f"ten times the rows take {times.iloc[1] / times.iloc[0]:.1f} times as long")


def render_plot(plot):
    figure = plot()
    figure.savefig(io.BytesIO())
    plt.close(figure)


def generate_calls(data, path):
    """Yield the name and callable of each public operation."""
    formula = build_formula(data)
    yield "encode", partial(lotus, formula, data)
    for name, (method, options) in FITS.items():
        yield name, partial(estimate_params, formula, data, method, **options)
    results = lotus(formula, data).fit()
    yield "fit and summary", lambda: lotus(formula, data).summary().as_text()
    yield "stability(20)", partial(results.stability, 20)
    yield "predict", partial(results.predict, data)
    results.summary()
    for plot in results.plot_tree, results.plot_leaves, results.plot_pruning:
        yield plot.__name__, partial(render_plot, plot)
    yield "save", partial(results.save, path)
    yield "load", partial(lotustree.load, path)


def benchmark_interfaces(arguments):
    costs, memory = {}, {}
    with tempfile.TemporaryDirectory() as directory:
        for _, call in generate_calls(
            simulate_data(500, 3), Path(directory) / "model.json"
        ):
            call()  # loads the compiled code
        for shape, data_options in SHAPES.items():
            data = simulate_data(**data_options)
            glm = measure_reference_time("y ~ .", data)
            costs.setdefault("one GLM, in ms", {})[shape] = 1000 * glm
            for name, call in generate_calls(data, Path(directory) / "model.json"):
                costs.setdefault(name, {})[shape] = measure_min_time(call, 0.1) / glm
                memory.setdefault(name, {})[shape] = measure_peak_bytes(call) / 2**20
    print_table("Cost in GLM fits", costs)
    print_table("Peak memory in MiB", memory)


def benchmark_encoding(arguments):
    speed_encoding.benchmark_encoding()
    speed_encoding.benchmark_prediction()


def benchmark_startup(arguments):
    def measure_subprocess(setup, code, **env):
        script = (
            f"import time, {setup}; t = time.time(); {code}; print(time.time() - t)"
        )
        command = [sys.executable, "-c", script]
        return float(
            subprocess.check_output(
                command, env=os.environ | env, stderr=subprocess.DEVNULL
            )
        )

    # Without bytecode, which pip writes, the time would be that of parsing.
    bytecode_env = {"PYTHONDONTWRITEBYTECODE": ""}
    import_time = min(
        measure_subprocess("statsmodels.api", "import lotustree", **bytecode_env)
        for _ in range(6)
    )
    print(f"\nThe import adds {import_time:.2f} s to that of statsmodels.")
    rows = {}
    for method in "lotus", "cart_logit", "mlrp":
        code = (
            f"lt.{method}('low ~ age + lwt + c(race)', lt.datasets.birth()).summary()"
        )
        with tempfile.TemporaryDirectory() as cache:
            rows[method] = {
                cache_state: measure_subprocess(
                    "lotustree as lt", code, NUMBA_CACHE_DIR=cache
                )
                for cache_state in ("compiling", "from the cache")
            }
    print_table("Seconds for a new process's first summary", rows)


def run_benchmark():
    parts = {
        "tables": benchmark_datasets,
        "peers": benchmark_peers,
        "scale": benchmark_scaling,
        "interfaces": benchmark_interfaces,
        "encoding": benchmark_encoding,
        "startup": benchmark_startup,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=[*parts], help=", ".join(parts))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--tables", nargs="+")
    parser.add_argument("--limit", type=float, default=60, help="for each peer")
    arguments = parser.parse_args()
    for preset in "paper", "accurate":
        estimate_params("y ~ .", simulate_data(500, 3), preset=preset)
    for name in arguments.parts:
        parts[name](arguments)


if __name__ == "__main__":
    run_benchmark()
