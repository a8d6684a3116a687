# Writes r_smooth.json, so that the tests need no R. Run in tests/reference: Rscript scripts/make_smooth.R
suppressMessages({library(mgcv); library(jsonlite)})
homes <- transform(MASS::Boston, y = findInterval(medv, c(15, 22, 30, 45)) + 1, rad = factor(rad))
fit <- gam(y ~ s(lstat) + s(rm) + s(rad, bs = "re") + ptratio, family = ocat(R = 5), data = homes,
           method = "REML")
rows <- seq(1, nrow(homes), 10)
out <- list(version = as.character(packageVersion("mgcv")), rows = rows - 1,
            prob = unname(predict(fit, homes[rows, ], type = "response")),
            ptratio = unname(summary(fit)$p.table["ptratio", 1:2]), edf = unname(summary(fit)$edf))

# A simulated trial, with a curve in each arm beside the arm's main effect.
set.seed(1)
trial <- data.frame(x = round(runif(300, -2, 2), 2), arm = factor(sample(c("a", "b"), 300, TRUE)))
latent <- with(trial, (arm == "b") * (0.5 + x / 2) + sin(1.5 * x) + rlogis(300))
trial$y <- findInterval(latent, c(-1, 0.5, 2)) + 1
by_arm <- gam(y ~ arm + s(x, by = arm), family = ocat(R = 4), data = trial, method = "REML")
out$trial <- list(data = as.list(trial), arm = unname(summary(by_arm)$p.table["armb", 1:2]))
write_json(out, "r_smooth.json", digits = 8, auto_unbox = TRUE)
