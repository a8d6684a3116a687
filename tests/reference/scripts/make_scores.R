# Writes r_scores.json, so that the tests need no R. Run in tests/reference: Rscript scripts/make_scores.R
suppressMessages({library(ordinal); library(survey); library(rms); library(jsonlite)})

# The simulated survey of make_estimands.R.
data <- as.data.frame(read_json("r_estimands.json", simplifyVector = TRUE)$data)
data <- transform(data, y = ordered(y), high = as.integer(y > 2), value = round(x + y, 0))

# Calibration slopes: fit on the odd rows, and refit on the linear predictor of the even ones.
train <- data[c(TRUE, FALSE), ]
test <- data[c(FALSE, TRUE), ]
compute_predictor <- function(beta) drop(model.matrix(~x + arm, test)[, -1] %*% beta)
refit_rms <- function(formula, fitter, ...) {
  predictor <- compute_predictor(tail(coef(fitter(formula, data = train, eps = 1e-10, ...)), 3))
  outcome <- test[[all.vars(formula)[1]]]
  unname(tail(coef(fitter(outcome ~ predictor, eps = 1e-10, ...)), 1))
}
refit_clm <- function(extra = "", ...) {
  test$predictor <- compute_predictor(clm(paste("y ~ x + arm", extra), data = train, ...)$beta)
  unname(clm(paste("y ~ predictor", extra), data = test, ...)$beta)
}
slopes <- list(
  lrm = refit_rms(y ~ x + arm, lrm),
  orm_probit = refit_rms(y ~ x + arm, orm, family = "probit"),
  orm_continuous = refit_rms(value ~ x + arm, orm),
  clm_cloglog = refit_clm(link = "cloglog"),
  clm_equidistant = refit_clm(threshold = "equidistant"),
  clm_offset = refit_clm("+ offset(w / 20)")
)

designs <- list(
  weights = svydesign(~1, weights = ~w, data = data),
  clusters = svydesign(~interaction(stratum, psu), weights = ~rep(1, nrow(data)), data = data),
  strata = svydesign(~psu, strata = ~stratum, weights = ~w, nest = TRUE, data = data)
)
compute_aic <- function(design) {
  binary <- svyglm(high ~ x + arm, design, family = quasibinomial, epsilon = 1e-14)
  ordinal <- function(formula, size) {
    fit <- svyolr(formula, design, control = list(reltol = 1e-14, ndeps = rep(1e-4, size), maxit = 1000))
    list(deviance = fit$deviance, df = sum(diag(fit$Hessian %*% vcov(fit))) / mean(weights(design)))
  }
  list(
    svyglm = as.list(AIC(binary, null_has_intercept = FALSE)),
    svyolr = ordinal(y ~ x + arm, 6),
    svyolr_values = ordinal(ordered(value) ~ x + arm, length(unique(data$value)) + 2)
  )
}

# The proportion of high outcomes in the thirds of x, as the bins of a calibration plot.
third <- findInterval(data$x, quantile(data$x, 1:2 / 3))
compute_bin_errors <- function(design) {
  unname(SE(svyby(~high, ~third, update(design, third = third), svymean)))
}

write_json(list(
  versions = sapply(c("ordinal", "survey", "rms"),
                    function(p) as.character(packageVersion(p)), simplify = FALSE),
  slopes = slopes,
  aic = lapply(designs, compute_aic),
  bins = list(index = third, se = lapply(designs, compute_bin_errors))
), "r_scores.json", digits = 10, auto_unbox = TRUE)
