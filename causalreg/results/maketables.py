"""The attributes through which the maketables package reads a fit."""

from types import SimpleNamespace
from typing import Any

import pandas as pd

from causalreg.results.statistics import ALIASES, LABELS, get_statistic


class MaketablesProtocol:
    """The part of `Estimates` that speaks to maketables, without importing it."""

    def to_maketables(self) -> SimpleNamespace:
        """Return the fit for ``maketables.ETable``, with its absorbed effects and clusters.

        maketables takes the fit itself too, but it mistakes anything with `params` and `bse`
        for a statsmodels result, and then does not ask for those rows.
        """
        names = [name for name in vars(MaketablesProtocol) if name.startswith("__maketables")]
        return SimpleNamespace(**{name: getattr(self, name) for name in names})

    @property
    def endog_names(self: Any) -> str:
        """The outcome's name."""
        return str(self.about.outcome)

    @property
    def __maketables_coef_table__(self: Any) -> pd.DataFrame:
        columns = {"b": self.params, "se": self.bse, "t": self.tvalues, "p": self.pvalues}
        for level, alpha in ((95, 0.05), (90, 0.1)):
            limits = self.conf_int(alpha)
            columns |= {f"ci{level}l": limits[0], f"ci{level}u": limits[1]}
        return pd.DataFrame(columns).rename_axis("Coefficient")

    def __maketables_stat__(self: Any, key: str) -> Any:
        about, name = self.about, ALIASES.get(key.lower(), key)
        if name in LABELS:
            return get_statistic(self, name)
        clusters = min((count for _, count in about.clusters), default=None)
        return {
            **dict(about.table_statistics),
            "cov_type": about.covariance,
            "clusters": clusters,
        }.get(name)

    @property
    def __maketables_depvar__(self: Any) -> str:
        return str(self.about.outcome)

    @property
    def __maketables_fixef_string__(self: Any) -> str | None:
        return "+".join(name for name, _ in self.about.absorbed) or None

    @property
    def __maketables_vcov_info__(self: Any) -> dict[str, str | None]:
        clusters = "+".join(name for name, _ in self.about.clusters)
        return {"vcov_type": self.about.covariance, "clustervar": clusters or None}

    @property
    def __maketables_default_stat_keys__(self: Any) -> list[str]:
        keys = ("N", "r2", "se_type", "n_clusters")
        return [key for key in keys if self.__maketables_stat__(key) is not None]
