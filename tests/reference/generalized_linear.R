# Poisson, logit and probit on trial.csv, with outcomes derived from y as in the Python tests.
source("common.R")
suppressMessages({library(sandwich); library(fixest); library(marginaleffects)})

d <- read_data("trial")
d$event <- as.numeric(d$y > 1)
d$count <- floor(exp(d$y / 3))
d$amount <- pmax(d$y, 0)
d$share <- plogis(d$y / 2)
control <- glm.control(epsilon = 1e-30, maxit = 60)  # run to rounding error
std_errors <- function(v) unname(sqrt(diag(v)))
families <- list(poisson = poisson(), logit = binomial(), probit = binomial("probit"))

summarise_glm <- function(estimator, formula, weights = NULL) {
  d$prior <- if (is.null(weights)) 1 else d[[weights]]
  m <- suppressWarnings(glm(as.formula(formula), families[[estimator]], d, prior, control = control))
  list(estimator = estimator, formula = formula, weights = if (is.null(weights)) NA else weights,
       coef = unname(coef(m)), classical = std_errors(vcov(m)),
       HC0 = std_errors(vcovHC(m, "HC0")), HC1 = std_errors(vcovHC(m, "HC1")),
       HC2 = std_errors(vcovHC(m, "HC2")), HC3 = std_errors(vcovHC(m, "HC3")),
       CR1 = std_errors(vcovCL(m, d$id, type = "HC1")),
       deviance = deviance(m), null_deviance = m$null.deviance,
       pearson_chi2 = sum(residuals(m, "pearson")^2),
       llf = if (is.null(weights) && all(m$y == round(m$y))) as.numeric(logLik(m)) else NA,
       mean = unname(fitted(m))[1:5],
       mean_se = unname(predict(m, d[1:5, ], type = "response", se.fit = TRUE)$se.fit))
}
values <- list(glm = list(
  summarise_glm("poisson", "count ~ treat * x1 + g"),
  summarise_glm("poisson", "count ~ treat + x1 + offset(log(f))", "w"),
  summarise_glm("poisson", "amount ~ treat + x1 + x2"),
  summarise_glm("logit", "event ~ treat * x1 + g"),
  summarise_glm("logit", "event ~ treat + x1 + offset(z1)", "w"),
  summarise_glm("logit", "share ~ treat + x1"),
  summarise_glm("probit", "event ~ treat * x1 + g"),
  summarise_glm("probit", "event ~ treat + x1 + offset(z1 / 2)", "w")))

summarise_fepois <- function(formula, weights = NULL) {
  d$prior <- if (is.null(weights)) 1 else d[[weights]]
  m <- fepois(as.formula(formula), d, weights = ~prior, notes = FALSE,
              glm.tol = 3e-13, glm.iter = 60, fixef.tol = 1e-11, fixef.rm = "perfect_fit")
  list(formula = formula, weights = if (is.null(weights)) NA else weights, nobs = nobs(m),
       coef = unname(coef(m)), HC1 = unname(se(m, "hetero")), CR1 = unname(se(m, ~id)),
       deviance = deviance(m))
}
d$rare <- d$count * (d$id %% 5 != 0)
values$fepois <- list(summarise_fepois("count ~ x1 + x2 | id"),
                      summarise_fepois("count ~ x1 + x2 | id + year"),
                      summarise_fepois("amount ~ x1 + x2 + offset(log(f)) | id + year", "w"),
                      summarise_fepois("rare ~ x1 + x2 | id + year"))

summarise_effects <- function(estimator, outcome, weights = NULL) {
  formula <- paste(outcome, "~ treat * x1 + I(x1^2) + g + log(x2)")
  d$prior <- if (is.null(weights)) 1 else d[[weights]]
  m <- suppressWarnings(glm(as.formula(formula), families[[estimator]], d, prior, control = control))
  average <- function(variable, newdata = d, ...) {
    e <- avg_slopes(m, newdata, variable, vcov = "HC1", wts = "prior", eps = 1e-4,
                    numderiv = list("fdcenter", eps = 1e-4), ...)
    list(estimate = e$estimate, se = e$std.error)
  }
  list(estimator = estimator, formula = formula, weights = if (is.null(weights)) NA else weights,
       treat = average("treat"), x1 = average("x1"), x2 = average("x2"), g = average("g"),
       by = average("treat", by = "h"), at = average("treat", transform(d, x1 = 1)))
}
values$effects <- list(summarise_effects("poisson", "count"), summarise_effects("logit", "event"),
                       summarise_effects("probit", "event", "w"))
freeze(values, "generalized_linear")
