# fixest's lags, indicators and subsets, on an unbalanced, shuffled panel with gaps and missing values.
source("common.R")
suppressMessages(library(fixest))
setFixest_notes(FALSE)

set.seed(1)
panel <- expand.grid(id = 1:30, year = 1980:1989)
row_count <- nrow(panel)
panel$start <- c(1983, 1985, 1987, NA)[panel$id %% 4 + 1]
panel$event <- panel$year - panel$start
panel$treat <- as.integer(!is.na(panel$start))
panel$g <- sample(c("a", "b", "c"), row_count, replace = TRUE)
panel$w <- round(runif(row_count, 0.5, 2), 2)
panel$z <- round(rnorm(row_count), 4)
panel$x <- round(panel$z + rnorm(row_count), 4)
panel$y <- round(panel$x + sin(panel$id) + (panel$event %in% 0:9) + rnorm(row_count), 4)
for (name in c("x", "y", "z")) panel[sample(row_count, 8), name] <- NA
panel <- panel[sample(row_count, 260), ]
write.csv(panel, "panel_formulas.csv", row.names = FALSE, na = "")
panel$coded_event <- ifelse(is.na(panel$event), -1000, panel$event)

# `formula` is causalreg's spelling of `fixest_formula`, without panel().
fit_case <- function(formula, fixest_formula, ...) {
  fit <- do.call(feols, list(fixest_formula, panel, panel.id = ~ id + year, cluster = ~id, ...))
  list(formula = formula, nobs = nobs(fit), coef = as.list(coef(fit)), se = as.list(se(fit)))
}

cases <- list(
  fit_case("y ~ lag(x)", y ~ l(x)),
  fit_case("y ~ lead(x, 2) + lag(z, k=-1)", y ~ f(x, 2) + l(z, -1)),
  fit_case("y ~ lag(x, 0:2) | id + year", y ~ l(x, 0:2) | id + year),
  fit_case("y ~ lag(x, c(-1, 3))", y ~ l(x, c(-1, 3))),
  fit_case("diff(y) ~ diff(x) + diff(z, 2)", d(y) ~ d(x) + d(z, 2)),
  fit_case("lead(y) ~ lag(exp(x / 2)) * z", f(y) ~ l(exp(x / 2)) * z),
  fit_case("y ~ [x ~ lag(z, 0:1)] | id", y ~ 1 | id | x ~ l(z, 0:1)),
  fit_case("y ~ [lag(x) ~ lag(z)]", y ~ 1 | l(x) ~ l(z)),
  fit_case("y ~ i(g)", y ~ i(g)),
  fit_case("y ~ i(g) | id", y ~ i(g) | id),
  fit_case("y ~ 0 + i(g, ref='b')", y ~ 0 + i(g, ref = "b")),
  fit_case("y ~ i(g, x)", y ~ i(g, x)),
  fit_case("y ~ i(year, treat, ref=1983) | id + year", y ~ i(year, treat, ref = 1983) | id + year),
  fit_case("y ~ i(year, treat == 1, 1983) | id + year", y ~ i(year, treat, 1983) | id + year),
  fit_case("y ~ i(year, keep=1984:1986)", y ~ i(year, keep = 1984:1986)),
  fit_case("y ~ i(treat, g, ref=0, ref2='a')", y ~ i(treat, g, ref = 0, ref2 = "a")),
  fit_case("y ~ i(event, ref=c(-1, NA)) | id + year",
           y ~ i(coded_event, ref = c(-1, -1000)) | id + year),
  fit_case("y ~ i(event, ref=c(-1, NA), bin=list('-3' = -7:-3, '3' = 3:6)) | id + year",
           y ~ i(coded_event, ref = c(-1, -1000), bin = list("-3" = -7:-3, "3" = 3:6)) | id + year),
  fit_case("y ~ i(g, bin=c('b', 'c'))", y ~ i(g, bin = c("b", "c")))
)
# feols fails on l() together with subset=, so fixest's lag_fml makes the lags beforehand.
for (k in 1:2) panel[[paste0("x", k)]] <- lag_fml(x ~ id + year, k, data = panel)
subset <- fit_case("y ~ lag(x, 1:2) | id", y ~ x1 + x2 | id, subset = ~ year > 1983, weights = ~w)
freeze(list(cases = cases, subset = subset), "panel_formulas")
