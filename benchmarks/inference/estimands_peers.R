# Prints the median seconds of one job on a fit of y on all other columns, and then what it found.
# Rscript estimands_peers.R data.csv contrast|validate
args <- commandArgs(TRUE)
data <- read.csv(args[1], stringsAsFactors = TRUE)
formula <- reformulate(setdiff(names(data), "y"), "y")
if (args[2] == "contrast") {
  data$y <- ordered(data$y)
  fit <- ordinal::clm(formula, data = data)
  job <- function() tail(marginaleffects::avg_comparisons(fit, variables = "arm")$std.error, 1)
} else {
  suppressMessages(library(rms))
  fit <- lrm(formula, data, x = TRUE, y = TRUE)
  job <- function() (1 + validate(fit, B = 200)["Dxy", "index.corrected"]) / 2
}
times <- c()
while (sum(times) < 5) times <- c(times, system.time(found <- job())[["elapsed"]])
cat(median(times), found)
