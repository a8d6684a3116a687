# Writes r_continuous.json, so that the tests need no R. Run in tests/reference: Rscript scripts/make_continuous.R
suppressMessages({library(rms); library(jsonlite)})
options(contrasts = c("contr.treatment", "contr.treatment"))
pbc <- na.omit(survival::pbc[c("bili", "age", "sex", "albumin", "stage")])
pbc$sex <- relevel(pbc$sex, "f")
pbc$ward <- seq_len(nrow(pbc)) %% 40
diamonds <- as.data.frame(ggplot2::diamonds)[seq(1, 53940, 10), ]

by_orm <- function(data, formula, cut, family = "logistic") {
  fit <- orm(as.formula(formula), get(data), family = family, x = TRUE, y = TRUE, eps = 1e-7, minstepsize = 1e-8)
  count <- fit$non.slopes; x <- fit$x[c(1, 50, 100, 200, 400), ]
  picked <- unique(round(seq(1, count, length.out = 25)))
  errors <- sqrt(diag(as.matrix(infoMxop(fit$info.matrix, invert = TRUE))))
  mean <- Mean(fit)(X = x, conf.int = 0.95)
  quantile <- Quantile(fit)(0.9, X = x, conf.int = 0.95, method = "discrete")
  exceed <- ExProb(fit)(X = x, y = cut, conf.int = 0.95)
  list(data = data, formula = formula, family = family, llf = -fit$deviance[[2]] / 2,
       slopes = unname(coef(fit)[-(1:count)]), errors = unname(errors[-(1:count)]),
       picked = picked - 1, thresholds = unname(-coef(fit)[picked]), threshold_errors = unname(errors[picked]),
       mean = unname(c(mean)), mean_error = unname(c(attr(mean, "limits")$upper - mean)) / qnorm(0.975),
       quantile = unname(c(quantile)), quantile_limits = unname(sapply(attr(quantile, "limits"), c)),
       interpolated = unname(c(Quantile(fit)(0.9, X = x))),
       cut = cut, exceed = unname(c(exceed)), exceed_limits = unname(sapply(attr(exceed, "limits"), c)))
}
B <- "bili ~ age + sex + albumin + stage"
clustered <- robcov(orm(as.formula(B), pbc, x = TRUE, y = TRUE, eps = 1e-7), pbc$ward)

write_json(list(
  versions = list(rms = as.character(packageVersion("rms"))),
  orm = c(lapply(c("logistic", "probit", "loglog", "cloglog"), function(f) by_orm("pbc", B, 10, f)),
          list(by_orm("diamonds", "price ~ log(carat) + depth + table", 3000))),
  clustered = unname(tail(sqrt(diag(as.matrix(clustered$var))), 4))
), "r_continuous.json", digits = 10, auto_unbox = TRUE)
