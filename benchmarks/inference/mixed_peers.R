# Fits one mixed model, and prints the seconds that it took with its errors, then what it found.
# Rscript mixed_peers.R data.csv formula nAGQ clmm|glmer
suppressMessages({library(ordinal); library(lme4)})
args <- commandArgs(TRUE)
data <- read.csv(args[1], stringsAsFactors = TRUE)
formula <- as.formula(args[2])
nodes <- as.integer(args[3])
groups <- unlist(lapply(findbars(formula), function(term) all.vars(term[[3]])))
for (name in c(all.vars(formula)[1], groups)) data[[name]] <- factor(data[[name]])

slopes_first <- function() {
  if (args[4] == "clmm") {
    fit <- clmm(formula, data = data, nAGQ = nodes)
    order <- c(names(fit$beta), names(fit$alpha))
    return(c(logLik(fit), coef(fit)[order], sqrt(diag(vcov(fit)))[order]))
  }
  fit <- glmer(formula, data, binomial, nAGQ = nodes)
  order <- c(seq_along(fixef(fit))[-1], 1)
  c(logLik(fit), fixef(fit)[-1], -fixef(fit)[1], sqrt(diag(vcov(fit)))[order])
}
times <- c()
while (sum(times) < 3) times <- c(times, system.time(found <- slopes_first())[["elapsed"]])
cat(median(times), format(found, digits = 12))
