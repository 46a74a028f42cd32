"""Example data: small sets that ship with the package, and a few downloaded on first use."""

import hashlib
import os
import tomllib
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd

from causalreg._utils.messages import suggest_nearest_name
from causalreg.exceptions import CausalregError

__all__ = ["catalog", "codebook", "load"]

# A wheel holds the files inside the package; a checkout holds them beside it.
_PACKAGE_DIRECTORY = Path(__file__).parent
_DATA_DIRECTORY = (
    _PACKAGE_DIRECTORY / "_data"
    if (_PACKAGE_DIRECTORY / "_data").is_dir()
    else _PACKAGE_DIRECTORY.parent / "data"
)


def load(name: str) -> pd.DataFrame:
    """Read an example data set.

    A set that is not shipped is read from the directory named by the environment variable
    ``CAUSALREG_DATA`` if it is there, and is otherwise downloaded once into the user's cache.

    Parameters
    ----------
    name : str
        One of the names in `catalog`.

    Returns
    -------
    pandas.DataFrame
        A new frame on every call, with the source's column names.

    Raises
    ------
    CausalregError
        If the name is unknown, the download fails, or the file has the wrong SHA-256 hash.

    Examples
    --------
    >>> load("nsw").shape
    (445, 11)
    """
    entry = _get_entry(name)
    path = _download_file(name, entry) if "url" in entry else _DATA_DIRECTORY / entry["file"]
    return pd.read_csv(path)


def catalog() -> pd.DataFrame:
    """List the example data sets. Nothing is downloaded.

    Returns
    -------
    pandas.DataFrame
        One row a set: ``name``, ``description``, ``rows``, ``source``, ``citation``, ``licence``
        (as the source states it) and ``shipped`` (False for a set that `load` downloads).
    """
    fields = ("description", "rows", "source", "citation", "licence")
    return pd.DataFrame(
        {"name": name, **{field: entry[field] for field in fields}, "shipped": "url" not in entry}
        for name, entry in _load_entries().items()
    )


def codebook(name: str) -> pd.DataFrame:
    """Describe the columns of an example data set. Nothing is downloaded.

    Parameters
    ----------
    name : str
        One of the names in `catalog`.

    Returns
    -------
    pandas.DataFrame
        One row a column, in the data's order: ``column`` and ``description``.

    Raises
    ------
    CausalregError
        If the name is unknown.
    """
    return pd.DataFrame(_get_entry(name)["columns"].items(), columns=["column", "description"])


@cache
def _load_entries() -> dict[str, dict[str, Any]]:
    """Read the catalogue, giving each set the fields of its origin."""
    codebook_frame = tomllib.loads((_DATA_DIRECTORY / "catalog.toml").read_text(encoding="utf-8"))
    return {
        name: codebook_frame["origins"][entry["origin"]] | entry
        for name, entry in codebook_frame["sets"].items()
    }


def _get_entry(name: str) -> dict[str, Any]:
    """Look a set up by its name."""
    entries = _load_entries()
    if not isinstance(name, str):
        raise CausalregError(
            f"A data set's name is a string such as 'nsw', not {type(name).__name__}."
        )
    if name not in entries:
        raise CausalregError(
            f"There is no data set {name!r}. {suggest_nearest_name(name, entries)} "
            "causalreg.datasets.catalog() lists them all."
        )
    return entries[name]


def _download_file(name: str, entry: dict[str, Any]) -> Path:
    """Return the path of a verified copy of a set that is not shipped."""
    file, url, sha256 = (str(entry[key]) for key in ("file", "url", "sha256"))
    directory = os.environ.get("CAUSALREG_DATA")
    if directory and (local_path := Path(directory).expanduser() / file).is_file():
        if hashlib.sha256(local_path.read_bytes()).hexdigest() != sha256:
            raise CausalregError(
                f"{local_path}, found through CAUSALREG_DATA, is not the data set {name!r}: "
                f"its SHA-256 hash should be {sha256}. Replace it with an unedited copy of {url}, "
                "or move it out of that directory to have it downloaded."
            )
        return local_path

    import pooch

    manual_download_hint = (
        f"Get {url} another way, save it as {file} in a directory, and set the environment "
        "variable CAUSALREG_DATA to that directory."
    )
    try:
        return Path(pooch.retrieve(url, sha256, fname=file, path=pooch.os_cache("causalreg")))
    except OSError as error:
        raise CausalregError(
            f"The data set {name!r} is not shipped with causalreg, and downloading it failed "
            f"({type(error).__name__}). {manual_download_hint}"
        ) from error
    except ValueError as error:
        raise CausalregError(
            f"The download of the data set {name!r} had the wrong SHA-256 hash and was discarded; "
            f"a proxy or a login page may have answered instead. {manual_download_hint}"
        ) from error
