# Nonlinear hypotheses: car's symbolic delta method, with sandwich's covariances.
source("common.R")
suppressMessages({library(car); library(sandwich)})
trial <- read_data("trial")
fit <- lm(y ~ treat + x1 + x2, trial)
expressions <- c("treat / Intercept", "exp(treat) - 1", "-x1 / (2 * x2)", "x1 * x2 + treat^2",
                 "sqrt(x1^2 + x2^2)", "log(treat^2 / x1^2)", "2^-x1", "(1 + treat^2)^x2")
covariances <- list(classical = vcov(fit), HC2 = vcovHC(fit, "HC2"),
                    CR1 = vcovCL(fit, ~id, type = "HC1"))
cases <- lapply(covariances, function(covariance) {
  rows <- lapply(expressions, function(expression) {
    deltaMethod(fit, expression, vcov. = covariance,
                parameterNames = c("Intercept", "treat", "x1", "x2"))
  })
  list(estimate = sapply(rows, `[[`, "Estimate"), se = sapply(rows, `[[`, "SE"))
})
freeze(list(expressions = expressions, cases = cases), "delta_method")
