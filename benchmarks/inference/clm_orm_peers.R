# Fits one model, and prints the seconds that it took with its slopes' errors, then those.
# Rscript clm_orm_peers.R data.csv formula orm
# Rscript clm_orm_peers.R data.csv formula clm scale threshold
args <- commandArgs(TRUE)
data <- read.csv(args[1], stringsAsFactors = TRUE)
formula <- as.formula(args[2])

if (args[3] == "orm") {
  suppressMessages(library(rms))
  with_errors <- function() {
    fit <- orm(formula, data)
    c(coef(fit)[-seq_len(fit$non.slopes)], sqrt(diag(as.matrix(vcov(fit, intercepts = "none")))))
  }
} else {
  library(ordinal)
  data[[all.vars(formula)[1]]] <- factor(data[[all.vars(formula)[1]]])
  scale <- if (args[4] != "1") list(scale = reformulate(args[4]))
  with_errors <- function() {
    fit <- do.call(clm, c(list(formula, data = data, threshold = args[5]), scale))
    slopes <- -seq_along(fit$alpha)
    c(coef(fit)[slopes], sqrt(diag(vcov(fit)))[slopes])
  }
}
times <- c()
while (sum(times) < 3 || length(times) < 3) times <- c(times, system.time(found <- with_errors())[["elapsed"]])
cat(median(times), format(found, digits = 12))
