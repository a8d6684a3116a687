"""Time the fits against other libraries. `sweep.py` times everything else.

    python -m benchmarks.speed [targets] [imports] [scale] [wide] [factor] [links] [pom] [clm]

With no argument it runs them all. `pom` needs skordinal; `wide` and `clm` need Rscript,
with glmnet, ordinal and rms.
"""

import subprocess
import sys
import tempfile
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from statsmodels.miscmodels.ordinal_model import OrderedModel

from benchmarks.common import (
    load_soup,
    measure_interleaved,
    measure_seconds,
    print_table,
    simulate_correlated,
    simulate_with_factor,
)
from benchmarks.yardstick import build_arrays, create_baseline_fit, measure_baseline_seconds
from ordinalrare import datasets, polr, presto
from ordinalrare.sklearn import OrdinalClassifier

BENCHMARK_DIRECTORY = Path(__file__).parent


def measure_peak_bytes(function):
    """Return the peak bytes that one call of ``function`` allocates, by ``tracemalloc``."""
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def run_r_script(script, data):
    """Return the numbers that the R ``script`` prints for ``data``."""
    with tempfile.TemporaryDirectory() as directory:
        data.to_numpy(dtype=float).T.tofile(path := Path(directory) / "data.bin")
        command = ["Rscript", BENCHMARK_DIRECTORY / script, path, str(len(data))]
        return map(float, subprocess.check_output(command, text=True).split())


def study_targets():
    """Print the times of ``presto`` and of a one-row prediction, against statsmodels'."""
    cases = {
        "sparse design, 2,500 x 10": (
            "y ~ .",
            pd.read_csv(BENCHMARK_DIRECTORY.parent / "tests/reference/sparse_sim.csv"),
        ),
        "dense design, 2,500 x 10": ("y ~ .", datasets.make_presto("dense", random_state=7).data),
        "correlated, 2,500 x 10": ("y ~ .", simulate_correlated(2_500, 10)),
        "soup, 1,847 x 23, K=6": load_soup(),
        "randhie, 20,190 x 7": ("health ~ .", datasets.load_randhie()),
        "correlated, 100,000 x 20": ("y ~ .", simulate_correlated(100_000, 20)),
    }
    rows = []
    for name, case in cases.items():
        presto_time, peer = measure_interleaved(
            partial(presto, *case, lam="cv"), create_baseline_fit(*case)
        )
        rows.append(
            {"data": name, "presto, s": presto_time, "Y, s": peer, "ratio": presto_time / peer}
        )
    for design in ("sparse", "dense"):  # average over draws, as path lengths vary
        draws = [
            ("y ~ .", datasets.make_presto(design, random_state=seed).data)
            for seed in range(50, 60)
        ]
        durations = [
            measure_interleaved(
                partial(presto, *case), create_baseline_fit(*case), budget_seconds=2
            )
            for case in draws
        ]
        presto_time, peer = np.mean(durations, axis=0).tolist()
        name = f"{design} design, mean of 10 more draws"
        rows.append(
            {"data": name, "presto, s": presto_time, "Y, s": peer, "ratio": presto_time / peer}
        )
    print_table('presto(lam="cv") against Y', rows)
    data = simulate_correlated(2500, 10)
    formula, row = "y ~ " + " + ".join(data.columns[:-1]), data.head(1)
    peer = OrderedModel.from_formula(formula, data, distr="logit").fit(method="bfgs", disp=0)
    presto_time, peer_time = (
        1e3 * measure_seconds(partial(fit.predict, row)) for fit in (presto(formula, data), peer)
    )
    print_table(
        "One-row prediction",
        [{"ours, ms": presto_time, "statsmodels, ms": peer_time, "ratio": presto_time / peer_time}],
    )


def study_imports():
    """Print the import time of the package, with its dependencies already imported."""
    rows = []
    for statement in ("import ordinalrare", "from ordinalrare import *"):
        code = "import time, pandas, formulaic, scipy.optimize; start = time.perf_counter(); "
        code += f"{statement}; print(time.perf_counter() - start)"
        durations = [float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(5)]
        rows.append({"statement": statement, "seconds": float(np.median(durations))})
    print_table("Import, after pandas, formulaic and scipy.optimize", rows)


def study_scale():
    """Print the time and peak memory of ``presto`` by data size and core count."""
    cases = {
        "100,000 x 20": (100_000, 20),
        "1,000,000 x 20": (1_000_000, 20),
        "10,000 x 20, K=20": (10_000, 20, 20),
    }
    rows = []
    for name, shape in cases.items():
        fit = partial(presto, "y ~ .", simulate_correlated(*shape), progress=False)
        serial_seconds, parallel_seconds = (
            measure_seconds(partial(fit, n_jobs=n_jobs), 4) for n_jobs in (1, 2)
        )
        peak = measure_peak_bytes(partial(fit, n_jobs=2))
        rows.append(
            {
                "data": name,
                "2 cores, s": parallel_seconds,
                "1 core, s": serial_seconds,
                "gain": serial_seconds / parallel_seconds,
            }
        )
        rows[-1]["peak, MB"] = round(peak / 1e6)
        rows[-1]["peak / matrix"] = peak / (8 * shape[0] * shape[1])
    print_table('presto(lam="cv") by size', rows)


def study_wide():
    """Print the time of ``presto`` with many columns, against ``cv.glmnet``'s."""
    rows = []
    for shape, penalties in [((5_000, 200), (0, 1)), ((2_000, 1_000), (1,))]:
        data = simulate_correlated(*shape)
        [glmnet_seconds] = run_r_script("glmnet_peer.R", data)
        for slope_penalty in penalties:
            fit = partial(presto, "y ~ .", data, slope_penalty=slope_penalty, progress=False)
            presto_seconds = measure_seconds(fit, 4)
            rows.append({"data": "{:,} x {:,}".format(*shape), "slope_penalty": slope_penalty})
            rows[-1] |= {
                "presto, s": presto_seconds,
                "cv.glmnet, s": glmnet_seconds,
                "ratio": presto_seconds / glmnet_seconds,
            }
            rows[-1]["peak, MB"] = round(measure_peak_bytes(fit) / 1e6)
    print_table('presto(lam="cv") against cv.glmnet', rows)


def study_factor():
    """Print the time of ``presto`` with a factor of 1,000 levels."""
    rows = []
    for name, skew in [("equal", 0), ("by Zipf's law", 1)]:
        fit = partial(
            presto, "y ~ .", simulate_with_factor(50_000, 1_000, skew=skew), progress=False
        )
        presto_seconds = measure_seconds(fit, 4)
        baseline_seconds = measure_baseline_seconds("y ~ .", simulate_correlated(2_500, 10))
        rows.append(
            {
                "sizes of the levels": name,
                "presto, s": presto_seconds,
                "in Y": presto_seconds / baseline_seconds,
            }
        )
        rows[-1]["separated levels"] = len(fit().separated)
    print_table("50,000 rows with 1,000 levels, against the Y of 2,500 x 10", rows)


def study_links():
    """Print the probit and cloglog fit times, relative to the logit's."""
    rows = []
    for link in ("probit", "cloglog"):
        rows.append({"link": link})
        for true_link in (link, "logit"):
            data = simulate_correlated(100_000, 20, link=true_link)
            for model in (polr, presto):
                fits = [partial(model, "y ~ .", data, link=name) for name in (link, "logit")]
                link_seconds, logit_seconds = measure_interleaved(
                    *fits, budget_seconds=12 if model is presto else 3
                )
                rows[-1][
                    f"{model.__name__}, {'its own' if true_link == link else true_link} data"
                ] = link_seconds / logit_seconds
    print_table("Times the logit's time, at 100,000 x 20", rows)


SHAPES = [(2_500, 10), (10_000, 20), (100_000, 20), (1_000_000, 20)]


def study_pom():
    """Print the time of ``OrdinalClassifier``, against skordinal's ``POM``."""
    from skordinal.classifiers import POM

    rows = []
    for row_count, column_count in SHAPES:
        data = simulate_correlated(row_count, column_count)
        (x, y), max_llf = build_arrays("y ~ .", data), polr("y ~ .", data).llf

        def compute_llf_gap(tol, x=x, y=y, max_llf=max_llf):
            prob = POM(alpha=0, tol=tol).fit(x, y).predict_proba(x)
            return max_llf - np.log(prob[np.arange(len(y)), y]).sum()

        tol = next(
            candidate
            for candidate in 10.0 ** -np.arange(5, 16)
            if compute_llf_gap(candidate) < 1e-6
        )
        models = [OrdinalClassifier(), POM(alpha=0, tol=tol), POM(alpha=0)]
        durations = measure_interleaved(
            *(partial(model.fit, x, y) for model in models), budget_seconds=4
        )
        classifier_ms, converged_pom_ms, default_pom_ms = (1e3 * duration for duration in durations)
        rows.append(
            {
                "data": f"{row_count:,} x {column_count}",
                "ours, ms": classifier_ms,
                "POM at equal llf, ms": converged_pom_ms,
            }
        )
        rows[-1] |= {
            "times faster": converged_pom_ms / classifier_ms,
            "POM default, ms": default_pom_ms,
        }
        rows[-1]["its llf short by"] = compute_llf_gap(1e-5)
    print_table("OrdinalClassifier against skordinal's POM", rows)


def study_clm():
    """Print the time of ``polr`` with standard errors, against R's ``clm`` and ``orm``."""
    rows = []
    for row_count, column_count in SHAPES:
        data = simulate_correlated(row_count, column_count)
        clm_seconds, orm_seconds, llf = run_r_script("peers.R", data)
        assert abs(llf - polr("y ~ .", data).llf) < 1e-4
        polr_seconds = measure_seconds(lambda data=data: polr("y ~ .", data).bse)
        rows.append(
            {
                "data": f"{row_count:,} x {column_count}",
                "polr, s": polr_seconds,
                "clm, s": clm_seconds,
                "orm, s": orm_seconds,
            }
        )
        rows[-1]["times faster"] = min(clm_seconds, orm_seconds) / polr_seconds
    print_table("polr with standard errors against R", rows)


if __name__ == "__main__":
    studies = {
        study.__name__.removeprefix("study_"): study
        for study in (
            study_targets,
            study_imports,
            study_scale,
            study_wide,
            study_factor,
            study_links,
            study_pom,
            study_clm,
        )
    }
    for name in sys.argv[1:] or studies:
        studies[name]()
