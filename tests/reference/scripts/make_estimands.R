# Writes r_estimands.json, so that the tests need no R. Run in tests/reference: Rscript scripts/make_estimands.R
suppressMessages({
  library(ordinal); library(marginaleffects); library(survey); library(mice); library(rms)
  library(jsonlite)
})
options(marginaleffects_numDeriv = list(method = "Richardson"))

# Simulated: a survey with 3 to 6 PSUs in each of 8 strata, numbered within them.
set.seed(1)
units <- do.call(rbind, lapply(1:8, function(h) data.frame(stratum = h, psu = 1:(3 + h %% 4))))
units$effect <- rnorm(nrow(units), units$stratum / 6, 0.6)
d <- units[rep(seq_len(nrow(units)), each = 12), ]
d <- transform(d, x = round(rnorm(nrow(d), effect), 2), arm = sample(c("a", "b", "c"), nrow(d), TRUE),
               sex = sample(c("f", "m"), nrow(d), TRUE), w = round(runif(nrow(d), 1, 4) * stratum, 1),
               inside = psu != 2 & runif(nrow(d)) < 0.8)
d$y <- with(d, findInterval(x / 2 + (arm == "b") + effect + rlogis(nrow(d)), c(0.5, 2, 4.5)) + 1)
d$effect <- NULL
data <- transform(d, y = ordered(y), arm = factor(arm), sex = factor(sex))
read <- function(found) as.list(as.data.frame(found)[c("estimate", "std.error")])

by_link <- function(link) {
  fit <- clm(y ~ arm * x + I(x^2) + sex, data = data, link = link)
  fit$call$link <- link
  compared <- function(...) read(avg_comparisons(fit, ...))
  list(
    means = read(avg_predictions(fit, variables = "arm")),
    by_sex = read(avg_predictions(fit, by = c("group", "sex"))),
    difference = compared(variables = "arm"),
    ratio = compared(variables = "arm", comparison = "ratio"),
    log_odds_ratio = compared(variables = "arm", comparison = "lnor"),
    number = compared(variables = list(x = c(-1, 2)), by = c("group", "sex")),
    slope = read(avg_slopes(fit, variables = "x", eps = 1e-5))
  )
}

design <- svydesign(~psu, strata = ~stratum, weights = ~w, nest = TRUE, data = data)
by_survey <- function(design) {
  fit <- svyolr(y ~ x + arm, design, control = list(reltol = 1e-14, ndeps = rep(1e-4, 6)))
  top <- svymean(~I(y == 4), design)
  list(params = unname(coef(fit)), bse = unname(sqrt(diag(vcov(fit)))), df = degf(design),
       top = unname(c(coef(top)[2], SE(top)[2])))
}

# polr's residual degrees of freedom are ours: the rows less the parameters.
gappy <- transform(data[1:120, c("y", "x", "arm")], x = replace(x, sample(120, 40), NA))
imputed <- mice(gappy, m = 5, printFlag = FALSE)
fits <- function(formula) as.mira(lapply(1:5, function(k) MASS::polr(
  formula, complete(imputed, k), Hess = TRUE, control = list(reltol = 1e-14))))
pooled <- mice::pool(fits(y ~ x + arm))

# rms stops if a resample loses a level, so the top two are merged.
ranked <- lrm(pmin(as.integer(y), 3) ~ x + arm * sex + w + psu, data[1:150, ], x = TRUE, y = TRUE)
validated <- rms::validate(ranked, B = 4000)

write_json(list(
  versions = sapply(c("ordinal", "marginaleffects", "survey", "mice", "rms"),
                    function(p) as.character(packageVersion(p)), simplify = FALSE),
  data = as.list(d),
  effects = sapply(c("logit", "probit", "cloglog"), by_link, simplify = FALSE),
  survey = list(all = by_survey(design), inside = by_survey(subset(design, inside))),
  mice = list(x = lapply(1:5, function(k) complete(imputed, k)$x),
              table = as.list(cbind(summary(pooled)[c("estimate", "std.error", "df", "p.value")],
                                    fmi = pooled$pooled$fmi))),
  validate = list(Dxy = unname(validated["Dxy", c(1, 4, 5)]), slope = validated["Slope", 5])
), "r_estimands.json", digits = 10, auto_unbox = TRUE)
