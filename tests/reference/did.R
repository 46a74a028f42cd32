# Difference-in-differences on the castle-doctrine data: did, didimputation, fixest, bacondecomp.
source("common.R")
suppressMessages({library(did); library(didimputation); library(fixest); library(bacondecomp)})

castle <- read.csv("../../data/castle.csv.gz")
castle$cohort <- ave(ifelse(castle$post == 1, castle$year, Inf), castle$sid, FUN = min)
castle$cohort[is.infinite(castle$cohort)] <- 0
castle$poverty_2000 <- ave(castle$poverty * (castle$year == 2000), castle$sid, FUN = sum)
# Covariates need cohorts of several states, for overlap.
large_cohorts <- subset(castle, cohort %in% c(0, 2007, 2008))
unbalanced <- subset(castle, (sid + 3 * year) %% 7 != 0 | year == cohort | year == cohort - 1)

run_did <- function(data, ...) {
  cells <- suppressWarnings(att_gt(
    "l_homicide", "year", "sid", "cohort", data = data, bstrap = FALSE, cband = FALSE,
    base_period = "universal", ...))
  types <- c(simple = "simple", event = "dynamic", cohort = "group", period = "calendar")
  lapply(types, function(type) {
    result <- aggte(cells, type)
    if (type == "simple") return(list(estimate = result$overall.att, se = result$overall.se))
    keep <- !is.na(result$se.egt)
    list(key = result$egt[keep], estimate = result$att.egt[keep], se = result$se.egt[keep])
  })
}

run_imputation <- function(data, ...) {
  fit <- function(...) did_imputation(data, "l_homicide", "cohort", "year", "sid", ...)
  overall <- fit(...)
  event <- fit(horizon = 0:3, ...)
  list(simple = list(estimate = overall$estimate, se = overall$std.error),
       event = list(key = as.numeric(event$term), estimate = event$estimate, se = event$std.error))
}

run_sunab <- function(data, covariates = "", weights = NULL) {
  data$cohort[data$cohort == 0] <- 10000
  formula <- paste("l_homicide ~ sunab(cohort, year)", covariates, "| sid + year")
  fit <- feols(as.formula(formula), data, weights = weights, fixef.tol = 1e-10)
  event <- coef(fit)[grep("^year::", names(coef(fit)))]
  list(simple = list(estimate = unname(aggregate(fit, "att")[1])),
       event = list(key = as.numeric(sub("year::", "", names(event))), estimate = unname(event)))
}

comparisons <- bacon(l_homicide ~ post, castle, "sid", "year", quietly = TRUE)
freeze(list(
  never = run_did(castle, control_group = "nevertreated"),
  not_yet = run_did(castle, control_group = "notyettreated"),
  weighted = run_did(castle, control_group = "notyettreated", weightsname = "popwt"),
  anticipation = run_did(castle, control_group = "notyettreated", anticipation = 1),
  no_never_treated = run_did(subset(castle, cohort %in% 2006:2009), control_group = "notyettreated"),
  covariates = run_did(large_cohorts, control_group = "notyettreated", xformla = ~poverty_2000),
  weighted_covariates = run_did(large_cohorts, control_group = "nevertreated",
                                xformla = ~poverty_2000, weightsname = "popwt"),
  imputation = run_imputation(castle),
  imputation_unbalanced = run_imputation(unbalanced),
  imputation_covariates = run_imputation(castle, first_stage = ~ poverty | sid + year),
  sunab = run_sunab(castle),
  sunab_unbalanced = run_sunab(unbalanced, "+ poverty", ~popwt),
  bacon = as.list(comparisons)
), "did")
