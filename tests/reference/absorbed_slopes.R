source("common.R")
suppressMessages(library(fixest))

# An unbalanced, shuffled panel with gaps, missing values, singletons and units of two rows.
set.seed(1)
d <- expand.grid(year = 2001:2010, id = 1:40)
d <- d[runif(nrow(d)) < ifelse(d$id <= 6, 0.2, 0.8), ]
d <- d[sample(nrow(d)), ]
n <- nrow(d)
d$state <- d$id %% 8
d$sector <- sample(c("a", "b", "c"), n, replace = TRUE)
d$x <- round(rnorm(n) + d$id / 20, 3)
d$z <- round(rnorm(n), 3)
d$v <- round(rexp(n), 3)
d$w <- round(runif(n, 0.2, 4), 3)
d$y <- round(d$x + sin(d$id) * (d$year - 2005) + d$z * d$state / 4 + rnorm(n), 3)
d$x[sample(n, 8)] <- NA
d$z[sample(n, 5)] <- NA
write.csv(d, "absorbed_slopes.csv", row.names = FALSE, na = "", quote = FALSE)

fit_case <- function(effects, weighted) {
  d$w <- if (weighted) d$w else 1
  fit <- feols(as.formula(paste("y ~ x + v |", effects)), d, weights = ~w, fixef.tol = 1e-11,
               fixef.rm = "singleton", notes = FALSE)
  errors <- function(v) unname(c(se(fit, vcov = v)))
  list(effects = effects, weighted = weighted, nobs = nobs(fit), coef = unname(coef(fit)),
       classical = errors("iid"), HC1 = errors("hetero"), CR1 = errors(~state),
       r2 = unname(r2(fit, c("r2", "ar2", "wr2"))))
}
# fixest counts every slope as a parameter, so these have none that is collinear.
terms <- c("id[z]", "id[z] + year", "id[[z]]", "id[[z]] + year", "sector + year[[z]]",
           "state[year, z] + sector", "id + sector^year", "state^sector[z]", "id + sector[z]")
cases <- c(lapply(terms, fit_case, FALSE), lapply(terms, fit_case, TRUE))
effects <- fixef(feols(y ~ x | state[z], d, notes = FALSE))
freeze(list(cases = cases, fixed_effects = lapply(effects, unname)), "absorbed_slopes")
