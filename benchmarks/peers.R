# Prints the median seconds of clm and of orm, standard errors included, and clm's log-likelihood.
suppressMessages({library(ordinal); library(rms)})
args <- commandArgs(TRUE)
data <- as.data.frame(matrix(readBin(args[1], "double", file.size(args[1]) / 8), as.integer(args[2])))
names(data)[ncol(data)] <- "y"
data$y <- ordered(data$y)
formula <- reformulate(setdiff(names(data), "y"), "y")
timed <- function(run) median(replicate(if (nrow(data) > 1e5) 1 else 5, system.time(run())[["elapsed"]]))
cat(timed(function() vcov(fit <<- clm(formula, data = data))), timed(function() vcov(orm(formula, data = data))),
    format(fit$logLik, digits = 15))
