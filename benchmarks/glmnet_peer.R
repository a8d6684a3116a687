# Prints the median seconds of a multinomial cv.glmnet: five folds, 20 values down to a hundredth.
suppressMessages(library(glmnet))
args <- commandArgs(TRUE)
data <- matrix(readBin(args[1], "double", file.size(args[1]) / 8), as.integer(args[2]))
x <- data[, -ncol(data)]
y <- factor(data[, ncol(data)])
set.seed(1)
run <- function() cv.glmnet(x, y, family = "multinomial", nfolds = 5, nlambda = 20, lambda.min.ratio = 0.01)
cat(median(replicate(if (ncol(x) < 500) 3 else 1, system.time(suppressWarnings(run()))[["elapsed"]])))
