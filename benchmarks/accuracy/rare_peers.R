# Fits mgcv's ordered categorical model for each folder that is named on a line of standard input.
# The folder has train.csv and test.csv, where y is 1, 2, ..., f* are factors and x* are numbers.
# The answer is one line: the seconds of the fit, then the last level's probability in each test row.
suppressMessages(library(mgcv))

read_rows <- function(file) {
  rows <- read.csv(file)
  factors <- startsWith(names(rows), "f")
  rows[factors] <- lapply(rows[factors], factor)
  rows
}

term <- function(name, column) {
  values <- length(unique(column))
  if (is.factor(column)) return(sprintf("s(%s, bs = 're')", name))
  if (values >= 5) sprintf("s(%s, k = %d)", name, min(values, 10)) else name
}

fit_ocat <- function(train) {
  x <- train[names(train) != "y"]
  formula <- reformulate(mapply(term, names(x), x), "y")
  gam(formula, family = ocat(R = max(train$y)), data = train, method = "REML")
}

# R loads and compiles code during its first fit, which should not count toward any time.
invisible(fit_ocat(data.frame(y = rep(1:3, 20), x = sin(1:60), f = gl(4, 15))))

input <- file("stdin", "r")
while (length(folder <- readLines(input, 1))) {
  train <- read_rows(file.path(folder, "train.csv"))
  test <- read_rows(file.path(folder, "test.csv"))
  seconds <- system.time(fit <- fit_ocat(train))[["elapsed"]]
  # mgcv gives a new level a random effect of zero, and warns that the level is new.
  prob <- suppressWarnings(predict(fit, test, type = "response"))[, max(train$y)]
  cat(seconds, sprintf("%.15g", prob), "\n")
  flush(stdout())
}
