# Writes r_expressions.json: random expressions and formulas, and what R makes of them.
# Run in tests/reference: Rscript scripts/make_expressions.R
suppressMessages({library(splines); library(rms); library(jsonlite)})
set.seed(1)
d <- data.frame(
  x = round(runif(12, 1, 9), 2), z = round(rnorm(12, 0, 3), 2), k = sample(rep(1:4, 3)),
  flag = rep(c(TRUE, FALSE, FALSE), 4), code = as.character(sample(rep(c(1, 2, 10), 4))),
  g = sample(rep(c("a", "b", "c"), 4)), m = c(1.5, NA, 3, NA, -2, 0, 7, NA, 2, 4, 1, 9),
  m2 = c(NA, 2, 5, NA, 1, NA, 0, 6, 3, NA, 8, 2))
pick <- function(...) sample(c(...), 1)
# Operands are left unbracketed on purpose, so that precedence decides. An expression has gaps or
# summaries, not both: incomplete rows are dropped before a summary here, and after it in R.
# Nor are powers taken of gaps, as a row with NA^0 is dropped here.
number <- function(depth, gaps) {
  if (depth == 0) return(pick("x", "z", "k", "k", "flag", "2", "3", "0.5", "10", "2L", if (gaps) c("m", "m2", "m")))
  a <- number(depth - 1, gaps); b <- number(sample(depth, 1) - 1, gaps)
  switch(sample(8, 1, prob = c(8, 2, 1, 3, 2, 2, 1, 1)),
    paste(a, pick("+", "-", "*", "/", "%%", "%/%", "%%", "%/%", if (!gaps) "^"), b),
    sprintf("(%s)", a), sprintf("-%s", a),
    sprintf(pick("abs(%s)", "sqrt(abs(%s))", "floor(%s)", "ceiling(%s)", "round(%s, 1)", "sign(%s)",
                 "log(%s)", "as.integer(%s)", "trunc(%s)", "plogis(%s)", "log(abs(%s) + 1, 2)"), a),
    sprintf("ifelse(%s, %s, %s)", logic(depth - 1, gaps), a, pick(b, b, b, if (gaps) "NA")),
    sprintf(pick("pmin(%s, %s)", "pmax(%s, %s)", "pmax(%s, %s, na.rm = TRUE)"), a, b),
    sprintf("(%s)", logic(depth - 1, gaps)),
    if (gaps) pick("as.numeric(code)", "as.numeric(factor(g, levels = c('c', 'a')))") else pick(
      "mean(x)", "sd(z)", "max(x, z)", "median(k)", "quantile(z, 0.25)", "var(x, z)", "mean(x, 0.2)",
      "quantile(z, c(.25, .75))[1]", "x[2]", "c(5, 7)[1]", "sum(flag)", "mean(x[g == 'a'])",
      "as.numeric(factor(g))", "as.numeric(factor(code))", "as.numeric(cut(x, 3))", "scale(x)"))
}
logic <- function(depth, gaps) {
  a <- number(depth, gaps)
  switch(sample(if (depth) 7 else 4, 1),
    paste(a, pick("<", ">", "<=", ">=", "==", "!="), number(0, gaps)),
    paste(a, "%in%", pick("1:2", "(1:2^2)", "c(1, 3)", "-1:3", "2:4 - 1", "seq(1, 4, by = 2)", "1:2 * 2", "c('1', '2')")),
    pick("flag", "code == 1", "code != '2'", "code %in% 1:2", "code > 1", "g == 'a'", "g < 'b'",
         "g %in% c('a', 'c')", "k == '2'", "flag == 'TRUE'", "factor(k) == 2", "as.character(flag) == 'TRUE'"),
    sprintf("is.na(%s)", a),
    paste(logic(depth - 1, gaps), pick("&", "|"), logic(depth - 1, gaps)),
    sprintf("!%s", logic(depth - 1, gaps)), sprintf("!(%s)", logic(depth - 1, gaps)))
}
value <- function(text, data = d) tryCatch({
  v <- suppressWarnings(eval(str2lang(text), data))
  if (NROW(v) == nrow(data)) as.numeric(v)
}, error = function(e) NULL)
texts <- unique(replicate(1500, (if (runif(1) < 0.7) number else logic)(sample(3, 1), runif(1) < 0.5)))
texts <- c(texts, "k %in% (1:2^2)", "2*k %/% 10 %% 10", "20*k %/% 3 %% 2", "ifelse(is.na(m), m2, m)")
values <- Filter(Negate(is.null), sapply(texts, value, simplify = FALSE))

term <- function(depth) {
  if (depth == 0) return(pick("a", "b", "c", "d"))
  switch(sample(3, 1, prob = c(6, 3, 1)),
    paste(term(depth - 1), pick("+", "+", "*", ":", "/", "-", "%in%"), term(sample(depth, 1) - 1)),
    sprintf("(%s)", term(depth - 1)), sprintf("(%s)^2", term(depth - 1)))
}
terms_of <- sapply(unique(replicate(600, term(4))), function(f) I(attr(terms(reformulate(f)), "term.labels")), simplify = FALSE)

long <- data.frame(x = round(rexp(120), 3), tied = round(pmax(rnorm(120, 0.3), 0), 3))
new <- data.frame(x = c(-1, 0.3, 1, 9), tied = c(0, 0.01, 1, 5))
bases <- sapply(c(
  "bs(x, knots = c(2, 0.5))", "bs(x, knots = 1)", "bs(x, df = 5, Boundary.knots = c(0.2, 2))", "bs(x, 4)",
  "bs(x, df = 4, degree = 1)", "bs(x, degree = 2)", "bs(x, df = 5, intercept = TRUE)", "bs(tied, df = 6)",
  "bs(x, knots = 1, Boundary.knots = c(3, 0.1))", "ns(x, knots = c(2, 0.5))", "ns(x, knots = 1)", "ns(x)",
  "ns(x, df = 3, Boundary.knots = c(0.2, 2))", "ns(tied, df = 3)", "poly(x, 3)", "poly(x, degree = 2, raw = TRUE)",
  "rcs(x, 3)", "rcs(x, 4)", "rcs(x)", "rcs(x, 7)", "rcs(x, c(0.2, 1, 2))"), function(f) {
    basis <- eval(str2lang(f), long); v <- new[[all.vars(str2lang(f))]]
    again <- if (startsWith(f, "rcs")) Hmisc::rcspline.eval(v, attr(basis, "parms"), inclx = TRUE)
             else if (grepl("raw", f)) outer(v, 1:2, "^") else suppressWarnings(predict(basis, v))
    matrix(again, nrow(new))
  }, simplify = FALSE)
write_json(list(version = R.version.string, data = d, values = values, terms = terms_of, long = long, new = new, bases = bases),
           "r_expressions.json", digits = I(15), dataframe = "columns", na = "string")
