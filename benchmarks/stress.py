"""Fit random hard problems: each must end at a verified optimum or in an error naming the cause.

python -m benchmarks.stress [count] [first seed]
"""

import signal
import sys
import time
import warnings
from collections import Counter

import numpy as np
import pandas as pd
from scipy import optimize, special, stats

import ordinalrare as orr

LINKS = {
    "logit": stats.logistic,
    "probit": stats.norm,
    "cloglog": stats.gumbel_l,
    "loglog": stats.gumbel_r,
    "cauchit": stats.cauchy,
}
TIMEOUT_SECONDS = 120


def generate_problem(seed):
    """Return a random frame, a fitting function and its options, drawn with ``seed``."""
    rng = np.random.default_rng(seed)
    row_count = int(np.exp(rng.uniform(np.log(20), np.log(5000))))
    level_count = int(rng.integers(2, 16))
    is_wide = row_count < 60 and rng.random() < 0.3
    column_count = int(row_count * rng.uniform(1, 1.5)) if is_wide else int(rng.integers(1, 9))
    level_count = min(level_count, 5 if is_wide else row_count // 3)
    x = rng.normal(size=(row_count, column_count))
    if column_count > 1 and rng.random() < 0.25:  # nearly collinear
        x[:, 1] = x[:, 0] + 10 ** rng.uniform(-8, -1) * x[:, 1]
    if rng.random() < 0.25:  # a sparse dummy
        x[:, -1] = rng.permutation(row_count) < rng.integers(1, 8)
    signal_size = 30 if rng.random() < 0.15 else rng.uniform(0, 2)  # 30 nearly separates
    latent = x @ rng.normal(size=column_count) * signal_size / np.sqrt(column_count) + rng.logistic(
        size=row_count
    )
    level_sizes = 1 + rng.multinomial(
        row_count - level_count, rng.dirichlet(np.full(level_count, rng.choice([0.3, 3])))
    )
    y = np.repeat(np.arange(level_count), level_sizes)[latent.argsort().argsort()]
    if rng.random() < 0.2:
        x[rng.integers(row_count), rng.integers(column_count)] = rng.choice([-1e6, 1e6])
    frame = pd.DataFrame(x * 10 ** rng.uniform(-3, 3, column_count)).add_prefix("x").assign(y=y)
    options = {
        "link": str(rng.choice(list(LINKS))),
        "family": str(rng.choice(["cumulative", "sequential", "adjacent"])),
        "levels": list(range(level_count)),
    }
    if not is_wide and rng.random() < 0.25:
        nominal = ["x0"] * (rng.random() < 0.3)
        firth = not nominal and rng.random() < 0.3
        return frame, orr.polr, options | {"nominal": nominal, "firth": firth}
    penalty = str(rng.choice(["lasso", "ridge", "group"]))
    rules = ["cv", "cv1se", "aic", "bic", 10 ** rng.uniform(-4, 0)] + ["evidence"] * (
        penalty == "ridge"
    )
    slope_penalty = float(rng.random() < (0.9 if is_wide else 0.25))
    tuning = {
        "penalty": penalty,
        "lam": rules[rng.integers(len(rules))],
        "slope_penalty": slope_penalty,
    }
    return frame, orr.presto, options | tuning


@np.errstate(all="ignore")
def compute_objective(coef, thresholds, z, y, lam, options):
    """Return the objective at ``coef`` and ``thresholds``, reimplemented with scipy.stats."""
    distribution, eta = LINKS[options["link"]], thresholds - z @ coef
    log_cdf = distribution.logcdf(eta)
    log_sf = distribution.logsf(eta)
    row_indices = np.arange(len(y))
    if options["link"] == "cloglog":  # where SciPy's tails underflow
        log_cdf = np.where(eta < -40, eta, log_cdf)
    if options["link"] == "loglog":
        log_sf = np.where(eta > 40, -eta, log_sf)
    zeros, negative_infinity = np.zeros((len(y), 1)), np.full((len(y), 1), -np.inf)
    if options["family"] == "cumulative":
        padded_log_cdf = np.c_[negative_infinity, log_cdf, zeros]
        padded_log_sf = np.c_[zeros, log_sf, negative_infinity]
        lower_tail_mask = padded_log_cdf[row_indices, y + 1] < padded_log_sf[row_indices, y]
        log_larger, log_smaller = np.where(
            lower_tail_mask,
            [padded_log_cdf[row_indices, y + 1], padded_log_cdf[row_indices, y]],
            [padded_log_sf[row_indices, y], padded_log_sf[row_indices, y + 1]],
        )
        log_likelihood = log_larger + np.log(-np.expm1(log_smaller - log_larger))
    elif options["family"] == "sequential":
        log_likelihood = (np.c_[log_cdf, zeros] + np.c_[zeros, log_sf.cumsum(axis=1)])[
            row_indices, y
        ]
    else:
        log_odds = np.clip(log_sf - log_cdf, -1e200, 1e200)
        upper_mask = np.arange(eta.shape[1]) >= y[:, None]
        upper_sums = np.where(upper_mask, log_odds, 0).cumsum(axis=1)
        lower_sums = np.where(upper_mask, 0, log_odds)[:, ::-1].cumsum(axis=1)
        log_likelihood = -special.logsumexp(
            np.c_[zeros, upper_sums] - np.c_[lower_sums[:, ::-1], zeros], axis=1
        )
    compute_penalty = {
        "lasso": lambda values: np.abs(values).sum(),
        "ridge": lambda values: (values**2).sum() / 2,
        "group": lambda values: np.sqrt(values.shape[1]) * np.linalg.norm(values, axis=1).sum(),
    }[options.get("penalty", "lasso")]
    return -log_likelihood.mean() + lam * (
        compute_penalty(np.diff(coef))
        + options.get("slope_penalty", 0) * compute_penalty(coef[:, :1])
    )


def enforce_noncrossing(coef, thresholds, z, options):
    """Return ``thresholds`` raised minimally so that no cumulative curves cross on ``z``."""
    if options["family"] != "cumulative":
        return thresholds
    violations = np.maximum(-np.diff(thresholds - z @ coef).min(axis=0), 0)
    return thresholds + np.append(0, violations.cumsum())


def check_optimum(fit, frame, options):
    """Assert that the curves of ``fit`` do not cross, and no nearby feasible point is better."""
    x = frame[list(fit.coef.index)].to_numpy()
    z, y = (x - x.mean(axis=0)) / x.std(axis=0), frame["y"].to_numpy()
    coef = fit.coef.to_numpy() * x.std(axis=0)[:, None]
    thresholds = fit.thresholds.to_numpy() - x.mean(axis=0) @ fit.coef.to_numpy()
    violations = enforce_noncrossing(coef, thresholds, z, options) - thresholds
    assert violations.max() < 1e-7 * (1 + np.abs(coef).max(initial=0)), "the curves cross"
    loss = compute_objective(coef, thresholds, z, y, 0, options)
    assert abs(loss + fit.llf / len(y)) < 1e-7, "the log-likelihood is misreported"
    if fit.separated or fit.record.options.slope_ridge or options.get("firth"):
        return  # the objective has a prior, which the tests check
    options = options | {"slope_penalty": fit.record.options.slope_penalty}
    optimum = compute_objective(coef, thresholds, z, y, fit.lam, options)
    assert abs(optimum - fit.objective) < 1e-7, "the objective is misreported"
    rng = np.random.default_rng(0)
    free_column_count = coef.shape[1] if "penalty" in options else 1
    for step in 10.0 ** -rng.uniform(1, 5, 12):
        change = (
            step
            * rng.normal(size=(len(coef), free_column_count))
            * (rng.random((len(coef), 1)) < 0.3)
        )
        shift = step * rng.normal(size=len(thresholds)) * (rng.random() < 0.5)
        for sign in (1, -1):
            slopes = coef + sign * change
            nearby_thresholds = enforce_noncrossing(slopes, thresholds + sign * shift, z, options)
            nearby_objective = compute_objective(slopes, nearby_thresholds, z, y, fit.lam, options)
            assert not nearby_objective < optimum - 1e-8, "a nearby point is better"


def is_separated(frame, columns, family):
    """Return whether a parallel-slopes model on ``columns`` is separated, by linear programming."""
    x, y = frame[columns].to_numpy(), frame["y"].to_numpy()
    spread = stats.iqr(x, axis=0)
    x = (x - np.median(x, axis=0)) / np.where(spread > 0, spread, x.std(axis=0))
    threshold_count, constraints = y.max(), []
    for threshold_index in range(threshold_count):
        eta = np.column_stack([np.tile(np.eye(threshold_count)[threshold_index], (len(y), 1)), -x])
        constraints += [
            eta[y == threshold_index],
            -eta[y > threshold_index if family == "sequential" else y == threshold_index + 1],
        ]
    constraints = np.vstack(constraints)
    constraints /= np.linalg.norm(constraints, axis=1, keepdims=True)
    solver_options = {
        "primal_feasibility_tolerance": 1e-10
    }  # some columns differ by less than the default
    solution = optimize.linprog(
        -constraints.sum(axis=0),
        -constraints,
        np.zeros(len(constraints)),
        bounds=(-1, 1),
        options=solver_options,
    )
    return solution.fun < -1e-4 and np.abs(solution.x).max() > 0.5  # and not within its tolerance


def check_fit(fit, frame, options):
    """Assert that ``fit`` is an optimum or a limit under separation, with valid output."""
    prob = fit.predict().to_numpy()
    assert (prob > 0).all() and np.allclose(prob.sum(axis=1), 1), "invalid probabilities"
    assert "nan" not in str(fit.summary()), "NaN in the summary"
    if not (options.get("nominal") or options.get("firth") or "penalty" in options):
        separated = is_separated(frame, list(fit.coef.index), options["family"])
        assert bool(fit.separated) == separated, "a linear programme disagrees on separation"
    finite_mask = np.isfinite(fit.params)
    outputs = [fit.bse[finite_mask], fit.llf, fit.aic]
    if finite_mask.all():
        check_optimum(fit, frame, options)
        outputs.append(fit.get_prediction().summary_frame())
    assert finite_mask.all() or "penalty" not in options, "presto is not finite"
    assert all(np.isfinite(np.asarray(output)).all() for output in outputs), (
        "a result is not finite"
    )


def run_problem(seed):
    """Fit the problem for ``seed``, and return a string that describes its final status."""
    frame, function, options = generate_problem(seed)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            fit = function("y ~ .", frame, n_jobs=1, **options)
            if fit.converged:
                check_fit(fit, frame, options)
        except orr.DataError as error:
            return f"refused: {type(error).__name__}"
        except Exception as error:
            return f"FAULT: {type(error).__name__}: {str(error)[:60]}"
    expected_categories = orr.DataWarning | orr.ConvergenceWarning
    if unexpected_warnings := [
        warning.message
        for warning in caught
        if not isinstance(warning.message, expected_categories)
    ]:
        return f"FAULT: warning: {str(unexpected_warnings[0])[:60]}"
    if not fit.converged:
        return "not converged, and says so"
    stalled = any(warning.category is orr.ConvergenceWarning for warning in caught)
    status = "checked optimum" if np.isfinite(fit.params).all() else "limit"
    return f"{status}; warns of another point" if stalled else status


def raise_timeout(*_):
    """Raise ``TimeoutError``. This is the SIGALRM handler."""
    raise TimeoutError(f"no result in {TIMEOUT_SECONDS} s")


if __name__ == "__main__":
    problem_count, first_seed = (
        int(argument) for argument in [*sys.argv[1:], *["2000", "0"][len(sys.argv) - 1 :]]
    )
    signal.signal(signal.SIGALRM, raise_timeout)
    status_counts, durations = Counter(), []
    for seed in range(first_seed, first_seed + problem_count):
        signal.alarm(TIMEOUT_SECONDS)
        start = time.perf_counter()
        status_counts[status := run_problem(seed)] += 1
        durations.append(time.perf_counter() - start)
        if (
            status not in ("checked optimum", "limit", "refused: SeparationError")
            or durations[-1] > 5
        ):
            frame, _, options = generate_problem(seed)
            options["levels"] = len(options["levels"])
            print(seed, f"{durations[-1]:.1f}s", status, frame.shape, *options.values(), flush=True)
    print(pd.Series(status_counts).sort_index().to_string())
    print(f"seconds: median {np.median(durations):.2f}, longest {max(durations):.1f}")
    sys.exit(any(status.startswith("FAULT") for status in status_counts))
