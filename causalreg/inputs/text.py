"""Group codes of text columns, and tests of their levels that read Arrow's buffers directly."""

import sys
import unicodedata

import numpy as np
import pandas as pd

from causalreg.inputs.groups import Array
from causalreg.kernels import should_compile
from causalreg.kernels.column_scans import make_read_only
from causalreg.kernels.hashing import (
    TextBuffers,
    compute_text_keys,
    factorize_keys,
    has_text_collision,
)

_MIN_SCREENED_LEVELS = 200  # with fewer, a loop over Python strings is faster


def factorize_text(series: pd.Series) -> tuple[Array, pd.Index]:
    """Return codes and levels in order of appearance. A missing value is -1 or a blank level."""
    if should_compile(len(series)) and _is_arrow_backed(series.array) and len(series):
        array = series.array.fillna("") if series.hasnans else series.array
        text = _get_buffers(array)
        keys = compute_text_keys(text)
        codes, first_rows = factorize_keys(keys)
        levels = array.take(first_rows)
        is_hashed = keys[first_rows].min() < 0
        if not (is_hashed and has_text_collision(text, codes, _get_buffers(levels))):
            return codes, pd.Index(levels)
    codes, levels = pd.factorize(series)
    return codes, levels


def find_blank_levels(levels: pd.Index) -> Array:
    """Return the indices of the text `levels` that are empty or hold only whitespace."""
    if _is_trimmed_ascii(levels):
        return np.arange(0)
    return np.flatnonzero([not level.strip() for level in levels.tolist()])


def find_spelling_variants(levels: pd.Index) -> list[str]:
    """Return the text `levels` that equal another up to case, outer spaces and Unicode form."""
    if _is_trimmed_ascii(levels):
        is_present = np.zeros(256, bool)
        is_present[_get_used_bytes(_get_buffers(levels.array))] = True
        if not (is_present[ord("A") : ord("Z") + 1] & is_present[ord("a") : ord("z") + 1]).any():
            return []
    texts = levels.tolist()
    normalized = list(map(str.casefold, map(str.strip, texts)))
    if not all(map(str.isascii, texts)):  # "é" has two encodings, which print identically
        normalized = [unicodedata.normalize("NFKC", text) for text in normalized]
    if normalized == texts or len(set(normalized)) == len(texts):
        return []
    spellings: dict[str, list[str]] = {}
    for key, text in zip(normalized, texts):
        spellings.setdefault(key, []).append(text)
    return [text for variants in spellings.values() if len(variants) > 1 for text in variants]


def _is_trimmed_ascii(levels: pd.Index) -> bool:
    """Return True only if each level is ASCII, not empty, and has no outer whitespace."""
    if len(levels) < _MIN_SCREENED_LEVELS or not _is_arrow_backed(levels.array):
        return False
    offsets, data = text = _get_buffers(levels.array)
    if not np.diff(offsets).all() or _get_used_bytes(text).max() > 127:
        return False
    return bool(min(data[offsets[:-1]].min(), data[offsets[1:] - 1].min()) > ord(" "))


def _is_arrow_backed(array: pd.api.extensions.ExtensionArray) -> bool:
    return isinstance(array, pd.arrays.ArrowStringArray) and sys.byteorder == "little"


def _get_buffers(array: pd.arrays.ArrowStringArray) -> TextBuffers:
    chunked = array.__arrow_array__().cast("large_string")
    combined = chunked.chunk(0) if chunked.num_chunks == 1 else chunked.combine_chunks()
    _, offsets, data = combined.buffers()
    used_offsets = np.frombuffer(offsets, np.int64, len(combined) + 1, 8 * combined.offset)
    return make_read_only(used_offsets, np.int64), np.frombuffer(data or b"", np.uint8)


def _get_used_bytes(text: TextBuffers) -> Array:
    offsets, data = text
    return data[offsets[0] : offsets[-1]]
