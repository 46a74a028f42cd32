"""The replacements for statsmodels' functions and attributes that causalreg lacks."""

from collections.abc import Iterable, Mapping

from causalreg._utils.messages import find_intended_name

FUNCTIONS = {
    **{
        name: f"{name.lower()}('y ~ x', data), with a formula"
        for name in ("OLS", "WLS", "GLS", "Logit", "Probit", "Poisson")
    },
    "add_constant": "a formula, which has an intercept",
    "glsar": "fgls(formula, data, omega.AR1(time))",
    "mixedlm": "fgls(formula, data, omega.Exchangeable(group)) for a random intercept",
    "anova_lm": "anova(fit)",
    "summary_col": "table(fits)",
    **dict.fromkeys(["glm", "GLM", "families"], "poisson, logit or probit"),
    "negativebinomial": "poisson, whose default standard errors allow for overdispersion",
    "stats": "anova(fit), diagnostics(fit) or vif(fit)",
    "graphics": "plot.residuals(fit), plot.influence(fit) or plot.partial(fit, 'x')",
    **dict.fromkeys(
        ["rlm", "quantreg", "gee", "mnlogit"], "statsmodels; causalreg has no such estimator"
    ),
}
MODEL_ATTRIBUTES = {
    "data": "your own frame, cr.design_matrices(formula, data), or cr.anova(fit) for anova_lm",
    "predict": "fit.predict(new)",
    "pinv_wexog": "fit.get_influence() in place of OLSInfluence(fit)",
    "weights": "your own weights, or cr.plot.partial(fit, 'x') for statsmodels' regression plots",
    "wexog": "the design matrix times the square root of the weights",
    "wendog": "the outcome times the square root of the weights",
    "fit_regularized": "statsmodels: causalreg has no penalised fits",
    **{name: f"fit.{name}" for name in ("nobs", "df_resid", "df_model")},
}
RESULT_ATTRIBUTES = {
    "compare_f_test": "cr.anova(small, fit.with_cov('classical'))",
    "compare_lr_test": "cr.anova(small, fit), or 2 * (fit.llf - small.llf)",
    "compare_lm_test": "cr.anova(small, fit)",
    "wald_test_terms": "cr.anova(fit)",
    "get_margeff": "cr.effect(fit, 'x')",
    "llr": "2 * (fit.llf - fit.llnull), or fit.fvalue for the Wald test of all slopes",
    "llr_pvalue": "fit.f_pvalue, the Wald test of all slopes under the fit's covariance",
    "pred_table": "pd.crosstab(fit.model.endog, fit.predict() > 0.5)",
    "resid_response": "fit.resid",
    "t_test_pairwise": "cr.effect(fit, 'g', between=('b', 'c'))",
    "outlier_test": "fit.get_influence().resid_studentized_external",
    "resid_pearson": "fit.get_influence().resid_studentized_internal, or fit.resid",
    "wresid": "fit.resid, times the root of the weights",
    "normalized_cov_params": "fit.with_cov('classical').cov_params() / fit.scale",
    "condition_number": "cr.vif(fit)",
    "eigenvals": "cr.vif(fit)",
    "diagn": "cr.diagnostics(fit)",
    "summary2": "fit.summary() or fit.tidy()",
    "cov_kwds": "fit.kind",
    "use_t": "fit.dof: tests always use the t distribution",
    "save": "pickle.dump(fit, file)",
    **{f"cov_HC{k}": f"fit.with_cov('HC{k}').cov_params()" for k in range(4)},
}


def make_attribute_error(
    owner: str, name: str, valid_names: Iterable[str], replacements: Mapping[str, str]
) -> AttributeError:
    """Create the error for a missing attribute, with its replacement or its correct spelling."""
    hint = (
        None
        if name.startswith("_")
        else replacements.get(name) or find_intended_name(name, valid_names)
    )
    message = f"{owner} has no {name!r}." + (f" Use {hint}." if hint else "")
    return AttributeError(message, name=None)  # with a name, the traceback adds its own suggestion
