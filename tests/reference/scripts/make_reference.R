# Writes r_fits.json, so that the tests need no R. Run in tests/reference: Rscript scripts/make_reference.R
suppressMessages({library(ordinal); library(splines); library(sandwich); library(jsonlite)})
data(housing, package = "MASS")
housing$Infl <- factor(housing$Infl); sim <- read.csv("sparse_sim.csv")[1:800, ]
sim$y <- ordered(sim$y); sim$g <- (seq_len(nrow(sim)) - 1) %% 40
tight <- clm.control(gradTol = 1e-10, relTol = 1e-12)
links <- c("logit", "probit", "cloglog", "loglog", "cauchit")
out <- list(versions = c(list(R = as.character(getRversion())), sapply(
  c("ordinal", "VGAM", "sandwich"), function(p) as.character(packageVersion(p)), simplify = FALSE)))

# Slopes first, then thresholds.
described <- function(fit) {
  order <- c(names(fit$beta), names(fit$alpha))
  list(names = order, params = coef(fit)[order], bse = sqrt(diag(vcov(fit)))[order], llf = fit$logLik)
}
# clm stands +-1e5 in for infinite thresholds, which the Cauchy's tails notice.
exact_cauchit <- function(fit, x, y, w) {
  k <- length(fit$alpha)
  loss <- function(p) {
    eta <- drop(x %*% p[seq_len(ncol(x))]); cuts <- c(-Inf, p[-seq_len(ncol(x))], Inf)
    -sum(w * log(pcauchy(cuts[y + 1] - eta) - pcauchy(cuts[y] - eta)))
  }
  p <- c(fit$beta, fit$alpha)
  for (i in 1:4) p <- p - solve(numDeriv::hessian(loss, p), numDeriv::grad(loss, p))
  list(params = p, bse = sqrt(diag(solve(numDeriv::hessian(loss, p)))), llf = -loss(p))
}
for (link in links) {
  fits <- list(
    wine = clm(rating ~ temp + contact, data = wine, link = link, control = tight),
    soup = clm(SURENESS ~ PROD + DAY + SOUPTYPE + GENDER, data = soup, link = link, control = tight),
    housing = clm(Sat ~ Infl + Type + Cont, weights = Freq, data = housing, link = link, control = tight))
  out$clm[[link]] <- lapply(fits, described)
  if (link == "cauchit") out$exact_cauchit <- lapply(fits, function(f) {
    w <- model.weights(f$model)
    exact_cauchit(f, model.matrix(f)$X[, -1], as.integer(f$y), if (is.null(w)) 1 else w)
  })
  fit <- fits$soup
  out$profile[[link]] <- unname(confint(fit, control = tight))
  out$nominal_test[[link]] <- nominal_test(eval(bquote(  # its refits need the link written out
    clm(SURENESS ~ PROD + DAY + SOUPTYPE + GENDER, data = soup, link = .(link)))))$LRT[-1]
  out$drop1[[link]] <- drop1(fit, test = "Chisq")$LRT[-1]
}
partial <- clm(SURENESS ~ DAY, nominal = ~PROD, data = soup, control = tight)
out$partial <- c(described(partial), lr = anova(clm(SURENESS ~ DAY + PROD, data = soup), partial)$LR.stat[2])
fit <- clm(rating ~ temp + contact, data = wine, control = tight)
out$predict <- predict(fit, expand.grid(temp = c("cold", "warm"), contact = c("no", "yes")),
                       se.fit = TRUE, interval = TRUE)
out$formulas <- lapply(c(
  "y ~ x1 + offset(2 * x2)", "y ~ ns(x1, df = 4) + bs(x2, df = 5) + poly(x3, 2)",
  "y ~ I(x1^2) + sqrt(x2 + 1) + scale(x3) + cut(x4, c(-1, 0, 0.5, 1)) * x5",
  "y ~ relevel(factor(g %% 3), ref = \"1\") / x1 + I(x2 > 0 & !(x3 > 0))"), function(f) {
    fit <- clm(as.formula(f), data = sim, control = tight)
    c(formula = f, described(fit))
  })
out$ns_outside <- unname(unclass(predict(ns(sim$x1, df = 3), c(-3, 0.2, 4)))[, ])
binary <- glm(I(as.integer(y) > 1) ~ x1 + x2, binomial, sim, control = list(epsilon = 1e-14))
out$binary <- list(robust = sqrt(diag(sandwich(binary)))[c(2, 3, 1)],
                   cluster = sqrt(diag(vcovCL(binary, sim$g, type = "HC0")))[c(2, 3, 1)])
suppressMessages(library(rms))
fit <- lrm(y ~ x1 + x2, data = sim, x = TRUE, y = TRUE, eps = 1e-12)
out$robcov <- list(robust = sqrt(diag(vcov(robcov(fit))))[c(4, 5, 1:3)],
                   cluster = sqrt(diag(vcov(robcov(fit, sim$g))))[c(4, 5, 1:3)])

suppressMessages(library(VGAM))
vglm_fit <- function(family) {
  fit <- vglm(y ~ x1 + x2 + x3, family, data = sim, epsilon = 1e-14, maxit = 500, criterion = "coef")
  order <- c(4:length(coef(fit)), 1:3)
  list(params = coef(fit)[order], bse = sqrt(diag(vcov(fit)))[order], llf = logLik(fit),
       prob = unname(head(fitted(fit), 5)))
}
for (shape in c("parallel", "partial")) {
  same <- if (shape == "parallel") TRUE else FALSE ~ 1 + x3
  for (link in setdiff(links, "loglog"))
    out$vglm[[paste("sequential", link, shape)]] <- vglm_fit(do.call(sratio, list(link = paste0(link, "link"), parallel = same)))
  out$vglm[[paste("adjacent logit", shape)]] <- vglm_fit(acat(reverse = TRUE, parallel = same))
}
write_json(out, "r_fits.json", digits = NA, auto_unbox = TRUE)
