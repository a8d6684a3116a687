# Writes r_scale.json, so that the tests need no R. Run in tests/reference: Rscript scripts/make_scale.R
suppressMessages({library(ordinal); library(jsonlite)})
soup$day <- as.numeric(soup$DAY)
soup$age <- 10 * as.numeric(soup$AGEGROUP) + 15
soup$shift <- as.numeric(soup$EASY) / 20
tight <- list(gradTol = 1e-10, relTol = 1e-12)

by_clm <- function(data, formula, scale = "1", nominal = "1", link = "logit", threshold = "flexible") {
  parts <- lapply(list(scale = scale, nominal = nominal)[c(scale, nominal) != "1"], reformulate)
  fit <- do.call(clm, c(list(as.formula(formula), data = get(data), link = link,
                             threshold = threshold, control = tight), parts))
  # Here nominal slopes come after the other slopes, and have their sign.
  cuts <- ncol(fit$tJac); free <- seq_along(fit$alpha)[-seq_len(cuts)]
  slopes <- length(fit$alpha) + seq_along(fit$beta); zeta <- max(slopes, length(fit$alpha)) + seq_along(fit$zeta)
  order <- c(slopes, free, zeta, seq_len(cuts))
  list(data = data, formula = formula, scale = scale, nominal = nominal, link = link,
       threshold = threshold, llf = c(logLik(fit)), first = c(fitted(fit))[1:5],
       params = unname(coef(fit)[order] * ifelse(order %in% free, -1, 1)),
       bse = unname(sqrt(diag(vcov(fit)))[order]))
}
S <- "SURENESS ~ PROD + SOUPTYPE"
fits <- c(
  lapply(c("logit", "probit", "cloglog", "loglog"), function(link) by_clm("soup", S, "PROD + day", link = link)),
  list(by_clm("soup", S, "age"), by_clm("soup", S, "PROD * GENDER"), by_clm("soup", S, "PROD", "GENDER"),
       by_clm("soup", paste(S, "+ offset(shift)"), "PROD + day"), by_clm("soup", S, "age", "age"),
       by_clm("wine", "rating ~ temp + contact", "temp")),
  unlist(lapply(c("equidistant", "symmetric"), function(kind) list(
    by_clm("wine", "rating ~ temp + contact", threshold = kind),
    by_clm("wine", "rating ~ temp", nominal = "contact", link = "probit", threshold = kind),
    by_clm("soup", paste(S, "+ offset(shift)"), threshold = kind),
    by_clm("soup", S, "PROD", "GENDER", threshold = kind))), recursive = FALSE)
)

tested <- function(fit) { table <- scale_test(fit)[-1, ]; list(df = table$Df, statistic = table$LRT) }
plain <- clm(SURENESS ~ PROD * GENDER + SOUPTYPE + age, data = soup, control = tight)
scaled <- clm(SURENESS ~ PROD * GENDER + SOUPTYPE + age, scale = ~ PROD, data = soup, control = tight)
small <- clm(rating ~ temp + contact, scale = ~ temp, data = wine, control = tight)

# With a scale, clmm2's curvature at the mode lacks a factor. Quadrature makes up for it; Laplace's
# approximation does not, and so is no reference.
by_clmm2 <- function(nAGQ) {
  fit <- eval(bquote(clmm2(SURENESS ~ PROD, scale = ~ PROD, random = RESP, data = soup, Hess = TRUE,
                           nAGQ = .(nAGQ), control = clmm2.control(grtol = 1e-9, xtol = 1e-14))))
  cuts <- seq_along(fit$Alpha); order <- c(seq_along(c(fit$beta, fit$zeta)) + length(cuts), cuts)
  list(quadrature = nAGQ, llf = c(logLik(fit)), params = unname(coef(fit)[order]),
       bse = unname(sqrt(diag(vcov(fit)))[order]), sd = unname(fit$stDev))
}
even <- clmm(rating ~ temp + contact + (1 | judge), data = wine, threshold = "equidistant", nAGQ = 10)

write_json(list(
  versions = list(ordinal = as.character(packageVersion("ordinal"))),
  clm = fits,
  scale_test = list(plain = tested(plain), scaled = tested(scaled)),
  profile = unname(confint(profile(small, step.warn = 0, max.steps = 200, nsteps = 60))),
  clmm2 = by_clmm2(10),
  clmm = list(llf = c(logLik(even)), params = unname(coef(even)[c(3, 4, 1, 2)]))
), "r_scale.json", digits = 10, auto_unbox = TRUE)
