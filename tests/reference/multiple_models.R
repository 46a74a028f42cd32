# fixest's multiple estimations, on the unbalanced, shuffled panel of panel_formulas.R.
source("common.R")
suppressMessages(library(fixest))
setFixest_notes(FALSE)
panel <- read.csv("panel_formulas.csv")

describe_fits <- function(formula, fixest_formula, by = NULL, weights = NULL) {
  arguments <- list(fixest_formula, panel, panel.id = ~ id + year, cluster = ~id)
  if (!is.null(by)) arguments$split <- reformulate(by)
  if (!is.null(weights)) arguments$weights <- reformulate(weights)
  fits <- lapply(unname(as.list(do.call(feols, arguments))), function(fit) {
    list(nobs = nobs(fit), coef = I(unname(coef(fit))), se = I(unname(se(fit))))
  })
  list(formula = formula, options = c(list(by = by)[!is.null(by)], list(weights = weights)[!is.null(weights)]),
       fits = fits)
}

freeze(list(cases = list(
  describe_fits("c(y, z) ~ x + csw0(w, g) | id + year", c(y, z) ~ x + csw0(w, g) | id + year),
  describe_fits("cbind(y, x) ~ sw(z, w + treat)", c(y, x) ~ sw(z, w + treat)),
  describe_fits("y ~ csw(x, z) | sw0(id, id + year)", y ~ csw(x, z) | sw0(id, id + year)),
  describe_fits("y ~ x + sw0(lag(x), lead(z)) | id", y ~ x + sw0(l(x), f(z)) | id),
  describe_fits("c(y, z) ~ x | year", c(y, z) ~ x | year, by = "g", weights = "w")
)), "multiple_models")
