# Writes r_mixed.json, so that the tests need no R. Run in tests/reference: Rscript scripts/make_mixed.R
suppressMessages({library(ordinal); library(lme4); library(jsonlite)})
soup$day <- as.numeric(soup$DAY)

by_clmm <- function(data, formula, nAGQ = 1, link = "logit") {
  fit <- clmm(as.formula(formula), data = get(data), nAGQ = nAGQ, link = link)
  order <- c(names(fit$beta), names(fit$alpha))
  list(data = data, formula = formula, quadrature = nAGQ, link = link, llf = c(logLik(fit)),
       params = unname(coef(fit)[order]), bse = unname(sqrt(diag(vcov(fit)))[order]),
       sd = unname(sort(unlist(lapply(VarCorr(fit), attr, "stddev")))))
}
clmm_fits <- c(
  lapply(c(1, 3, 10), function(n) by_clmm("wine", "rating ~ temp + contact + (1 | judge)", n)),
  lapply(c("probit", "cloglog", "loglog"),
         function(link) by_clmm("wine", "rating ~ temp + contact + (1 | judge)", 1, link)),
  lapply(c(1, 10), function(n) by_clmm("soup", "SURENESS ~ PROD + (1 | RESP)", n)),
  lapply(c("(1 | RESP) + (1 | PRODID)", "(1 | RESP/PRODID)", "(PROD | RESP)"),
         function(term) by_clmm("soup", paste("SURENESS ~ PROD +", term)))
)

judges <- clmm(rating ~ temp + contact + (1 | judge), data = wine)
nominal <- clmm2(rating ~ temp, nominal = ~ contact, random = judge, data = wine, nAGQ = 10, Hess = TRUE)
profiled <- clmm2(rating ~ temp + contact, random = judge, data = wine, nAGQ = 10, Hess = TRUE)

# By default glmer stops its search for the modes early, which moves its errors by about 1%.
by_glmer <- function(formula, data, nAGQ = 1) {
  control <- glmerControl(optimizer = "bobyqa", tolPwrss = 1e-10)
  fit <- glmer(formula, data, binomial, nAGQ = nAGQ, control = control)
  list(llf = c(logLik(fit)), params = unname(c(fixef(fit)[-1], -fixef(fit)[1])),
       bse = unname(sqrt(diag(vcov(fit)))[c(2:length(fixef(fit)), 1)]),
       sd = unname(sort(unlist(lapply(VarCorr(fit), attr, "stddev")))))
}
soup$sure <- soup$SURENESS == 6

write_json(list(
  versions = sapply(c("ordinal", "lme4"), function(p) as.character(packageVersion(p)), simplify = FALSE),
  clmm = clmm_fits,
  judges = list(mode = ranef(judges)$judge[, 1], variance = condVar(judges)$judge[, 1],
                drop1 = drop1(judges, test = "Chisq")$LRT[-1]),
  nominal = list(llf = c(logLik(nominal)), temp = unname(nominal$beta), sd = unname(nominal$stDev)),
  profile = c(confint(profile(profiled, range = c(0.1, 4), nSteps = 100, trace = 0))),
  glmer = list(
    quadrature = by_glmer(sure ~ PROD + (1 | RESP), soup, 15),
    uncorrelated = by_glmer(sure ~ PROD + day + (day || RESP), soup),
    crossed = by_glmer(r2 ~ Anger + Gender + (1 | id) + (1 | item), VerbAgg),
    slopes = by_glmer(r2 ~ mode + (mode | id) + (1 | item), within(VerbAgg, mode <- relevel(mode, "do")))
  )
), "r_mixed.json", digits = 8, auto_unbox = TRUE)
