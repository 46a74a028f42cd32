# Random formulas on data with missing values and ties, with the rows and coefficients of lm.
# Each atom comes first on its own. An argument sets how many random formulas follow:
# Rscript random_formulas_missing.R 2000. Needs R 4.3 or later for splines on tied data.
source("common.R")
set.seed(3)
n <- 120
with_missing <- function(x, count = 4) replace(x, sample(n, count), NA)
dates <- as.Date("2020-01-20") + sample(0:90, n, TRUE)
d <- data.frame(
  y = with_missing(round(rnorm(n), 3)),
  x = with_missing(round(rnorm(n), 3)),
  z = with_missing(round(rexp(n) + 0.1, 3)),
  w = round(rnorm(n), 3),
  price = with_missing(sample(seq(5, 395, 10), n, TRUE) / 100),
  zeros = with_missing(pmax(0, round(rnorm(n), 2))),
  ties = sample(0:6, n, TRUE, c(1, 1, 12, 1, 1, 1, 5)),
  k = with_missing(sample(c(2, 5, 10, 20), n, TRUE)),
  treated = rbinom(n, 1, 0.5),
  g = with_missing(sample(c("a", "b", "c"), n, TRUE)),
  h = with_missing(sample(c("u", "v"), n, TRUE)),
  b = with_missing(runif(n) < 0.5),
  flag = with_missing(sample(c("T", "true", "F", "False"), n, TRUE)),
  day = with_missing(format(dates)),
  dmy = with_missing(format(sample(dates), "%d/%m/%Y")))
d$start <- ifelse(d$treated == 1, sample(1:5, n, TRUE), NA)
write.csv(d, "random_formulas_missing.csv", row.names = FALSE, na = "", quote = FALSE)
d[c("g", "h")] <- lapply(d[c("g", "h")], factor)

plain_atoms <- c("x", "z", "w", "treated", "g", "h", "b", "factor(k)", "log(z)", "I(x^2)")
atoms <- c(
  plain_atoms,
  # Three-valued logic
  "I(x > 0)", "I(treated == 1 & ties >= start)", "I(x > 0 | z > 1)", "I(!b)", "is.na(x)",
  "I(start %in% c(2, 3))", "I(g %in% c('a', 'b'))", "I(g == 'a')", "I(b & h == 'u')",
  "ifelse(treated == 1, ties >= start, 0)", "ifelse(is.na(x), 0, x)", "ifelse(b, x, z)",
  "ifelse(x > 0, 'p', 'n')", "ifelse(w > 1, NA, w)", "ifelse(b, TRUE, x > 0)",
  "pmax(x, z)", "pmin(x, w, na.rm = TRUE)",
  # Rounding and conversion
  "round(price, 1)", "round(k * 5, -1)", "round(x)", "signif(z, 2)", "as.integer(x * 2)",
  "as.integer(x > 0)", "as.integer(g)", "as.numeric(factor(k))", "as.logical(zeros)",
  "as.logical(flag)", "as.character(k)", "as.character(b)", "as.numeric(as.character(factor(k)))",
  "as.Date(day)", "as.numeric(as.Date(dmy, format = '%d/%m/%Y'))",
  "I(as.Date(day) >= as.Date('2020-03-01'))", "as.numeric(as.Date(day) - as.Date('2020-01-01'))",
  # Factors and contrasts
  "factor(k, labels = c('p', 'q', 'r', 's'))", "factor(k, labels = c('q', 'p', 'q', 's'))",
  "factor(k, levels = c(10, 2, 20, 5))", "factor(k, exclude = 5)", "factor(h, exclude = NULL)",
  "factor(k, exclude = c(NA, 5))", "factor(b, labels = c('no', 'yes'))", "relevel(factor(b), 'TRUE')",
  "factor(g, labels = 'L')", "as.factor(b)", "factor(x > 0)", "ordered(k)",
  "ordered(g, levels = c('c', 'a', 'b'))", "factor(g, ordered = TRUE)", "I(ordered(g) >= 'b')",
  "relevel(g, 'c')", "relevel(factor(k), ref = 3)", "factor(relevel(g, 'b'))",
  "as.numeric(relevel(g, 'c'))", "C(relevel(g, 'c'), contr.sum)", "C(g, contr.sum(3))",
  "C(factor(k), contr.treatment(4, base = 2))", "C(g, contr.treatment, base = 3)", "C(g, base = 2)",
  "C(g, contr.treatment(levels(g), base = 2))", "C(g, contr.SAS(nlevels(g)))",
  "C(factor(k), contr.helmert(4))", "C(factor(k), contr.poly(4))",
  "C(factor(k), contr.poly(4, scores = c(2, 5, 10, 20)))",
  "interaction(g, h)", "interaction(h, b, lex.order = TRUE)", "interaction(relevel(g, 'b'), b)",
  "as.integer(interaction(g, h))", "relevel(interaction(h, treated), 'v.1')", "factor(g:h)",
  # Breaks and quantiles
  "cut(x, 3)", "cut(ties, 3, right = FALSE)", "cut(x, c(-1, 0, 1))", "cut(z, c(Inf, 1, -Inf))",
  "cut(price, c(0.05, 1.15, 3.95), include.lowest = TRUE)", "cut(z, quantile(z, na.rm = TRUE))",
  "cut(ties, c(0, 2, 6), right = FALSE, include.lowest = TRUE)", "cut(x, -2:2, labels = FALSE)",
  "cut(w, quantile(w, seq(0, 1, 1/3)), include.lowest = TRUE, labels = c('lo', 'mid', 'hi'))",
  "cut(w, 3, ordered_result = TRUE)", "as.integer(cut(w, seq(-3, 3, length.out = 5)))",
  "I(x > quantile(x, 0.75, na.rm = TRUE))", "pmin(w, quantile(w, 0.9, type = 6))",
  "I(z > median(z, na.rm = TRUE))",
  # Bases
  "scale(z)", "scale(x, center = FALSE)", "poly(x, 2)", "poly(z, 2, raw = TRUE)",
  "scale(poly(w, 2))", "ns(x, 2)", "splines::ns(z, df = 3)", "ns(zeros, 3)", "ns(ties, 3)",
  "bs(zeros, df = 5)", "bs(ties, df = 4, degree = 1)", "bs(ties, df = 3, degree = 1)",
  "bs(x, knots = 0, degree = 2)", "bs(ties, knots = c(3, 6), degree = 1)",
  "ns(w, knots = 0, Boundary.knots = c(-1, 1))")

# causalreg learns scale, poly and splines from the rows used; R learns from the whole table.
# `used_rows` is NULL while the rows are being found.
learn_on_used_rows <- function(transform) function(x, ...) {
  if (is.null(used_rows)) return(x)
  values <- transform(if (is.matrix(x)) x[used_rows, , drop = FALSE] else x[used_rows], ...)
  columns <- matrix(NA_real_, n, ncol(values))
  columns[used_rows, ] <- values
  columns
}
scale <- learn_on_used_rows(base::scale)
poly <- learn_on_used_rows(stats::poly)
ns <- learn_on_used_rows(splines::ns)
bs <- learn_on_used_rows(splines::bs)

# Return the case for a formula, or NULL if lm's answer is no reference.
fit_case <- function(text) {
  formula <- as.formula(gsub("splines::", "", text))
  used_rows <<- NULL
  frame <- model.frame(formula, d, na.action = na.pass)
  factors <- attr(terms(frame), "factors")
  if (!length(factors)) return(NULL)
  used_rows <<- complete.cases(frame)
  # lm also drops the rows where a removed term is missing.
  if (any(used_rows != complete.cases(frame[c(TRUE, rowSums(factors)[-1] > 0)]))) return(NULL)
  is_discrete <- !sapply(frame, is.numeric)
  level_counts <- sapply(frame[used_rows, ], function(column) length(unique(column)))
  if (any(is_discrete & level_counts < 2)) return(NULL)
  fit <- tryCatch(suppressWarnings(lm(formula, d)), error = function(error) NULL)
  if (is.null(fit) || length(coef(fit)) > 30 || fit$rank < 1 || fit$df.residual < 5) return(NULL)
  # lm discards the contrasts of a factor that loses a level.
  if (any(grepl("^C\\(", names(frame)) & level_counts < sapply(frame, nlevels))) return(NULL)
  # lm's own rank decision is in doubt when a column is nearly collinear.
  design <- model.matrix(fit)
  if (qr(design, tol = 1e-13)$rank != qr(design, tol = 1e-5)$rank) return(NULL)
  if (any(colSums(abs(design)) < 1e-9 & colSums(abs(design)) > 0)) return(NULL)
  list(formula = text, dropped_rows = I(as.integer(fit$na.action) - 1L),
       coef = I(unname(coef(fit))), ssr = deviance(fit))
}

draw_term <- function(depth) {
  if (depth == 0 || runif(1) < 0.2) return(sample(if (runif(1) < 0.3) plain_atoms else atoms, 1))
  if (runif(1) < 0.1) return(sprintf("(%s + %s)^2", draw_term(depth - 1), draw_term(0)))
  operator <- sample(c("+", "+", "+", "+", "*", "*", ":", ":", "/", "-", "%in%"), 1)
  text <- paste(draw_term(depth - 1), operator, draw_term(depth - 1))
  if (runif(1) < 0.5) paste0("(", text, ")") else text
}
cases <- lapply(paste("y ~", atoms), fit_case)
stopifnot(!sapply(cases, is.null))
while (length(cases) < length(atoms) + as.integer(c(commandArgs(TRUE), 100)[1])) {
  text <- paste0("y ~ ", sample(c("", "", "", "0 + "), 1), draw_term(2))
  cases[[length(cases) + 1]] <- fit_case(text)
}

halves <- c(seq(5, 995, 10) / 1000, -seq(5, 395, 10) / 100, 2.675, 1.005, 150, 250)
rounding <- list(x = halves, digits = -2:2, rounded = lapply(-2:2, round, x = halves))
quantiles <- list(probs = c(0.1, 0.25, 0.5, 0.77),
                  by_type = lapply(1:9, function(type) {
                    quantile(d$w, c(0.1, 0.25, 0.5, 0.77), type = type, names = FALSE)
                  }))
freeze(list(cases = cases, rounding = rounding, quantiles = quantiles), "random_formulas_missing")
