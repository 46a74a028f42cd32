# Freeze svyglm, survey::calibrate and fixest's Conley covariance on survey.csv.
source("common.R")
suppressMessages({library(survey); library(fixest)})
d <- read_data("survey")
tight <- glm.control(epsilon = 1e-14, maxit = 100)

designs <- list(
  "strata(stratum)" = svydesign(~1, strata = ~stratum, weights = ~w, data = d),
  "strata(stratum) + fpc(row_total)" =
    svydesign(~1, strata = ~stratum, fpc = ~row_total, weights = ~w, data = d),
  "strata(stratum) + cluster(psu)" =
    svydesign(~psu, strata = ~stratum, weights = ~w, data = d, nest = TRUE),
  "strata(stratum) + cluster(psu) + fpc(unit_total)" =
    svydesign(~psu, strata = ~stratum, fpc = ~unit_total, weights = ~w, data = d, nest = TRUE),
  "cluster(stratum:psu)" = svydesign(~interaction(stratum, psu, drop = TRUE), weights = ~w, data = d))
models <- list(ols = list("y ~ x1 + x2", gaussian()), logit = list("treat ~ x1 + x2", quasibinomial()),
               probit = list("treat ~ x1 + x2", quasibinomial("probit")),
               poisson = list("count ~ x1 + x2", quasipoisson()))
regressions <- list()
for (terms in names(designs)) for (is_subset in c(FALSE, TRUE)) for (estimator in names(models)) {
  design <- if (is_subset) subset(designs[[terms]], domain == 1) else designs[[terms]]
  model <- models[[estimator]]
  fit <- svyglm(as.formula(model[[1]]), design, family = model[[2]], control = tight)
  regressions[[length(regressions) + 1]] <- list(
    estimator = estimator, formula = paste(model[[1]], "+", terms), is_subset = is_subset,
    params = unname(coef(fit)), bse = unname(SE(fit)), df = degf(design))
}
stratified <- designs[[1]]
description <- list(
  mean = unname(coef(svymean(~y, stratified))), sd = sqrt(unname(coef(svyvar(~y, stratified)))),
  quantiles = unname(coef(svyquantile(~y, stratified, c(0.25, 0.5, 0.75), ci = FALSE))),
  shares = unname(coef(svymean(~stratum, stratified))))

# Raking to the target's totals is entropy balancing.
rake_arm <- function(arm, target) {
  totals <- colSums(model.matrix(~x1 + x2, target))
  design <- svydesign(~1, weights = ~1, data = d[d$treat == arm, ])
  unname(weights(calibrate(design, ~x1 + x2, totals, calfun = "raking", epsilon = 1e-12)))
}
entropy <- list(ATE_treated = rake_arm(1, d), ATE_control = rake_arm(0, d),
                ATT_control = rake_arm(0, d[d$treat == 1, ]))

fits <- list(ols = feols(y ~ x1 + x2, d), absorbed = feols(y ~ x1 + x2 | stratum, d, weights = ~w),
             iv = feols(y ~ 1 | treat ~ x1 + x2, d),
             poisson = fepois(count ~ x1 + x2, d, glm.tol = 1e-12))
conley <- lapply(fits, function(fit) lapply(c("30" = 30, "100" = 100), function(cutoff) {
  vcov <- vcov_conley(fit, "lat", "lon", cutoff, distance = "spherical", ssc = ssc(K.adj = FALSE))
  unname(sqrt(diag(vcov)))
}))
freeze(list(regressions = regressions, description = description, entropy = entropy,
            conley = conley), "survey")
