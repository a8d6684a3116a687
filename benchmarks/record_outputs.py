"""Record the outputs of every model variant, to verify that a refactoring changes none.

python -m benchmarks.record_outputs record FILE [variant ...]     # before the change
python -m benchmarks.record_outputs compare FILE [variant ...]    # after it

Only public calls are used, on simulated data. A refused call is recorded as its message.
"""

import argparse
import difflib
import pickle
import re
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd

from ordinalrare import anova, compare, l2p, load, polr, pool, presto, side_by_side
from ordinalrare.sklearn import L2PRegressor, OrdinalClassifier, PrestoClassifier

TOLERANCE = 1e-7
ROW_COUNT = 360


def simulate_frame(seed=0):
    """Return rows with an ordinal outcome `y`, a heavy-tailed `amount` and role columns."""
    rng, site = np.random.default_rng(seed), np.arange(ROW_COUNT) % 24
    x, z = rng.normal(size=(2, ROW_COUNT))
    level = rng.integers(3, size=ROW_COUNT)
    latent = x + np.sin(2 * z) + 0.4 * level + 0.6 * rng.normal(size=24)[site]
    latent += rng.logistic(size=ROW_COUNT) * np.exp(0.2 * x)
    y = np.digitize(latent, [-0.5, 1.2, 3.8])
    return pd.DataFrame(
        {
            "y": y,
            "amount": np.exp(latent / 2),
            "x": x,
            "z": z,
            "f": np.array(list("abc"))[level],
            "arm": site % 2,
            "separator": (y == 0) & (np.arange(ROW_COUNT) < 30),
            "site": np.char.add("site ", site.astype(str)),
            "rater": np.char.add("rater ", rng.integers(9, size=ROW_COUNT).astype(str)),
            "stratum": site // 8,
            "count": rng.integers(1, 4, ROW_COUNT),
            "weight": rng.lognormal(0, 0.5, ROW_COUNT),
        }
    )


DATA = simulate_frame()
NEW = simulate_frame(1).head(40)
FORMULA = "y ~ x + f"
SMOOTH_FORMULA = "y ~ x + f + s(z) + s(site)"
evidence = partial(presto, lam="evidence")


def fit_on_dask(model, formula, data, **options):
    """Fit `model` on three partitions of `data`."""
    return model(formula, dd.from_pandas(data, 3), **options)


# Each variant has a function, a formula and options.
ORDINAL_VARIANTS = {
    "polr": (polr, FORMULA, {}),
    "polr probit": (polr, "y ~ x * f + offset(z / 4)", {"link": "probit"}),
    "polr sequential": (polr, FORMULA, {"family": "sequential", "link": "cloglog"}),
    "polr adjacent": (polr, FORMULA, {"family": "adjacent", "nominal": "x"}),
    "polr cauchit": (polr, "y ~ x + f + ns(z, 3)", {"link": "cauchit"}),
    "polr nominal": (polr, FORMULA, {"nominal": "f"}),
    "polr scale": (polr, FORMULA, {"scale": "x"}),
    "polr equidistant": (polr, FORMULA, {"threshold": "equidistant"}),
    "polr separated": (polr, "y ~ x + f + separator", {}),
    "polr firth": (polr, "y ~ x + f + separator", {"firth": True}),
    "polr aliased": (polr, "y ~ x + f + I(2 * x)", {}),
    "polr counts": (polr, FORMULA, {"weights": "count"}),
    "polr robust": (polr, FORMULA, {"cov_type": "robust"}),
    "polr clusters": (polr, FORMULA, {"groups": "site"}),
    "polr survey": (
        polr,
        FORMULA,
        {"groups": "site", "strata": "stratum", "sampling_weights": "weight", "subset": "z > -1"},
    ),
    "polr smooth": (polr, SMOOTH_FORMULA, {}),
    "polr cluster trial": (polr, "y ~ x + f + arm + s(site)", {}),
    "polr random intercept": (polr, FORMULA + " + arm + (1 | site)", {}),
    "polr random slope": (polr, FORMULA + " + (x | site)", {}),
    "polr crossed": (polr, FORMULA + " + (1 | site) + (1 | rater)", {}),
    "polr expectation propagation": (polr, FORMULA + " + (1 | site)", {"quadrature": "ep"}),
    "polr random and smooth": (polr, FORMULA + " + s(z) + (1 | site)", {}),
    "polr dask": (partial(fit_on_dask, polr), FORMULA, {"groups": "site"}),
    "continuous": (polr, "amount ~ x + f", {}),
    "continuous smooth": (polr, "amount ~ x + f + s(z)", {"link": "probit"}),
    "continuous clusters": (polr, "amount ~ x + f", {"groups": "site"}),
    "presto": (presto, FORMULA, {}),
    "presto given lam": (presto, FORMULA, {"lam": 0.01, "link": "probit"}),
    "presto group": (presto, FORMULA, {"penalty": "group", "lam": "aic"}),
    "presto ridge": (evidence, FORMULA, {"family": "sequential"}),
    "presto slope penalty": (presto, FORMULA, {"slope_penalty": 1, "lam": "bic"}),
    "presto separated": (presto, "y ~ x + f + separator", {"lam": "aic"}),
    "presto scale": (evidence, FORMULA, {"scale": "z"}),
    "presto survey": (presto, FORMULA, {"groups": "site", "sampling_weights": "weight"}),
    "presto smooth": (evidence, SMOOTH_FORMULA, {}),
    "presto smooth lasso": (presto, "y ~ x + s(z, by=f)", {"lam": "aic"}),
    "presto random": (presto, FORMULA + " + (1 | site)", {"lam": 0.02}),
    "presto dask": (partial(fit_on_dask, presto), FORMULA, {}),
}
L2P_VARIANTS = {
    "l2p": (l2p, "amount ~ x + z + f", {}),
    "l2p roles": (l2p, "amount ~ x + z", {"groups": "site", "weights": "count"}),
}
ESTIMATORS = {
    "OrdinalClassifier": OrdinalClassifier(),
    "PrestoClassifier": PrestoClassifier(smooth=True, lam="evidence"),
    "L2PRegressor": L2PRegressor(),
}

ORDINAL_CALLS = {
    "parameters": lambda fit: [fit.params, fit.bse, fit.pvalues, fit.conf_int()],
    "statistics": lambda fit: [fit.llf, fit.aic, fit.lam, fit.df_model, fit.converged],
    "summary": lambda fit: str(fit.summary()),
    "predict": lambda fit: [fit.predict(NEW), fit.quantile(NEW, 0.9)],
    "get_prediction": lambda fit: fit.get_prediction(NEW).summary_frame(),
    "get_margeff": lambda fit: fit.get_margeff().summary_frame(),
    "contrast": lambda fit: fit.contrast("f").summary_frame(),
    "odds_ratios": lambda fit: fit.odds_ratios(),
    "wald_test": lambda fit: fit.wald_test("x").pvalue,
    "drop1": lambda fit: fit.drop1(),
    "test_parallel": lambda fit: fit.test_parallel(),
    "evaluate": lambda fit: fit.evaluate(NEW),
    "path": lambda fit: fit.path.cv,
}
# These refit many times, so only the variants in RESAMPLED_VARIANTS make them.
RESAMPLING_CALLS = {
    "profile": lambda fit: fit.conf_int(method="profile"),
    "test_scale": lambda fit: fit.test_scale(),
    "bootstrap": lambda fit: fit.bootstrap(5).params,
    "validate": lambda fit: fit.validate(5),
    "compare": lambda fit: compare(fit, cv=2).to_frame(),
    "decision_curve": lambda fit: fit.decision_curve(NEW),
    "side_by_side": lambda fit: str(side_by_side(fit, fit)),
}
RESAMPLED_VARIANTS = {
    "polr",
    "polr survey",
    "polr smooth",
    "polr random intercept",
    "polr dask",
    "continuous",
    "presto group",
}
L2P_CALLS = {
    "summary": lambda fit: str(fit.summary()),
    "predict": lambda fit: [fit.predict(NEW), fit.quantile(NEW, [0.5, 0.99])],
    "report": lambda fit: str(fit.report(NEW.head(2), threshold=5)),
    "evaluate": lambda fit: fit.evaluate(NEW),
}


def flatten_output(output):
    """Return the numbers of `output` as a vector, and everything else as text."""
    if isinstance(output, list):
        numbers, texts = zip(*map(flatten_output, output))
        return np.concatenate(numbers), "\n".join(texts)
    if isinstance(output, str):
        # The residual of a converged fit is rounding error.
        return np.empty(0), re.sub(r"optimality\s+residual\s+\S+", "optimality residual", output)
    frame = pd.DataFrame([output] if np.ndim(output) == 0 else output)
    numbers = frame.select_dtypes(["number", "bool"])
    labels = frame.drop(columns=numbers.columns).to_csv() + str(numbers.columns.tolist())
    return numbers.to_numpy(dtype=float).ravel(), labels


def run_call(function, *arguments):
    """Return the flattened output of a call, or of its refusal, followed by any warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            output = function(*arguments)
        except (ValueError, AttributeError) as error:
            output = f"{type(error).__name__}: {error}"
    return flatten_output([output, *(str(warning.message) for warning in caught)])


def record_model(name, directory):
    """Return the outputs of the variant `name` by call, before and after `save` and `load`."""
    model, formula, options = (ORDINAL_VARIANTS | L2P_VARIANTS)[name]
    fit, path = model(formula, DATA, **options), Path(directory) / "fit.orr"
    calls = L2P_CALLS if name in L2P_VARIANTS else ORDINAL_CALLS
    extra_calls = RESAMPLING_CALLS if name in RESAMPLED_VARIANTS else {}
    outputs = {call: run_call(function, fit) for call, function in (calls | extra_calls).items()}
    fit.save(path)
    loaded = load(path)
    return outputs | {f"loaded {call}": run_call(calls[call], loaded) for call in calls}


def record_estimator(name):
    """Return the predictions of the scikit-learn estimator `name`."""
    estimator, features = ESTIMATORS[name], ["x", "z"]
    is_classifier = hasattr(estimator, "predict_proba")
    estimator.fit(DATA[features], DATA["y" if is_classifier else "amount"])
    predict = estimator.predict_proba if is_classifier else estimator.predict
    return {"predict": run_call(predict, NEW[features])}


def record_several_fits():
    """Return the outputs of the functions that take several fits."""
    imputations = [DATA.assign(z=DATA.z.mask(DATA.index % 9 == k, 0)) for k in range(3)]
    pooled = pool(polr("y ~ x + f + ns(z, 2)", frame) for frame in imputations)
    formulas = ["y ~ x", "y ~ x + (1 | site)", "y ~ x + (x | site)"]
    return {
        "pool": run_call(lambda: [str(pooled.summary()), pooled.contrast("f").summary_frame()]),
        "anova": run_call(anova, *(polr(formula, DATA) for formula in formulas)),
    }


def record_variants(names):
    """Return the outputs by variant and call, of the variants `names` or else of all."""
    with tempfile.TemporaryDirectory() as directory, warnings.catch_warnings(action="ignore"):
        recorders = {
            name: partial(record_model, name, directory) for name in ORDINAL_VARIANTS | L2P_VARIANTS
        }
        recorders |= {name: partial(record_estimator, name) for name in ESTIMATORS}
        recorders["several fits"] = record_several_fits
        return {
            (name, call): output
            for name in names or recorders
            for call, output in recorders[name]().items()
        }


def describe_difference(expected, actual):
    """Return how two flattened outputs differ; an empty string if they agree."""
    (expected_numbers, expected_text), (numbers, text) = expected, actual
    lines = difflib.unified_diff(expected_text.splitlines(), text.splitlines(), n=0, lineterm="")
    differences = [line for line in list(lines)[2:] if not line.startswith("@@")]
    if numbers.shape != expected_numbers.shape:
        differences.append(f"{len(numbers)} numbers, expected {len(expected_numbers)}")
    elif not np.allclose(numbers, expected_numbers, TOLERANCE, TOLERANCE, equal_nan=True):
        with np.errstate(invalid="ignore"):
            largest = np.nanmax(np.abs(numbers - expected_numbers))
        differences.append(f"numbers differ by up to {largest:.2g}, or in being NaN")
    return "\n".join(differences)


def run_command_line():
    """Record or compare, and return the exit status."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("action", choices=["record", "compare"])
    parser.add_argument("file", type=Path)
    parser.add_argument("variants", nargs="*")
    arguments = parser.parse_args()
    outputs = record_variants(arguments.variants)
    if arguments.action == "record":
        arguments.file.write_bytes(pickle.dumps(outputs))
        print(f"Recorded {len(outputs)} outputs.")
        return 0
    expected = pickle.loads(arguments.file.read_bytes())
    differences = {key: describe_difference(expected[key], outputs[key]) for key in outputs}
    differences = {key: text for key, text in differences.items() if text}
    for (name, call), text in differences.items():
        print(f"== {name}: {call}\n{text}")
    print(f"{len(differences)} of {len(outputs)} outputs differ.")
    return int(bool(differences))


if __name__ == "__main__":
    sys.exit(run_command_line())
