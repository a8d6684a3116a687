# Writes r_thin.json, so that the tests need no R. Run in tests/reference: Rscript scripts/make_thin.R
suppressMessages({library(ordinal); library(brglm2); library(survey); library(jsonlite)})
out <- list(versions = sapply(
  c("ordinal", "brglm2", "survey"), function(p) as.character(packageVersion(p)), simplify = FALSE))

# No cold wine got the top rating, so these models are separated.
for (link in c("logit", "probit", "cloglog", "cauchit")) {
  fit <- glm(I(rating == 5) ~ temp + contact, binomial(link), wine, method = "brglmFit",
             type = "MPL_Jeffreys", epsilon = 1e-12, maxit = 2000)
  out$firth[[link]] <- list(params = coef(fit), bse = sqrt(diag(vcov(fit))), llf = c(logLik(fit)))
}
# With the logit link, reducing the mean bias is the same as Jeffreys' prior.
fit <- bracl(rating ~ temp + contact, data = wine, parallel = TRUE, type = "AS_mean",
             epsilon = 1e-12, maxit = 2000)
out$adjacent <- list(names = names(coef(fit)), params = coef(fit), bse = sqrt(diag(vcov(fit))))

sim <- read.csv("sparse_sim.csv")[1:800, ]
sim$g <- (seq_len(800) - 1) %% 40; sim$w <- 1.5 + sim$x10; sim$f <- factor((seq_len(800) - 1) %/% 7 %% 4)
design <- svydesign(~g, weights = ~w, data = sim)
fit <- svyolr(ordered(y) ~ x1 + x2, design, control = list(reltol = 1e-15))
out$svyolr <- list(params = coef(fit), bse = sqrt(diag(vcov(fit))), df = degf(design))
fit <- glm(I(y > 1) ~ x1 + f, binomial, sim, control = list(epsilon = 1e-14))
out$rao <- drop1(fit, test = "Rao")[["Rao score"]][-1]
write_json(out, "r_thin.json", digits = NA, auto_unbox = TRUE)
