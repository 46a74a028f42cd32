"""Unicode text as LaTeX that pdfLaTeX compiles without packages."""

import re
import unicodedata

from causalreg._utils.messages import format_values
from causalreg._utils.warning import emit_warning

_GREEK = (
    "αalpha βbeta γgamma δdelta εvarepsilon ϵepsilon ζzeta ηeta θtheta ιiota κkappa λlambda μmu "
    "νnu ξxi πpi ρrho σsigma ςvarsigma τtau υupsilon φvarphi ϕphi χchi ψpsi ωomega ΓGamma ΔDelta "
    "ΘTheta ΛLambda ΞXi ΠPi ΣSigma ΥUpsilon ΦPhi ΨPsi ΩOmega ϑvartheta"
)
_OPERATORS = (
    "×times ±pm ≤leq ≥geq ≠neq ≈approx ∞infty ·cdot →rightarrow √surd ∈in ∂partial ℓell ∆Delta "
    "∑Sigma ∏Pi ∇nabla ∓mp ∼sim ≡equiv ≃simeq ≪ll ≫gg ⩽leq ⩾geq ≦leq ≧geq ∝propto ∗ast ⋅cdot "
    "∙bullet ∘circ ⊥perp ∩cap ∪cup ⊂subset ∉notin ∅emptyset ∀forall ∃exists ∧wedge ∨vee ∣mid "
    "↔leftrightarrow ⇒Rightarrow ⇐Leftarrow ⇔Leftrightarrow ⋯cdots ✓surd ✔surd ✗times †dagger "
    "‡ddagger"
)
_MATH = {entry[0]: "\\" + entry[1:] for entry in f"{_GREEK} {_OPERATORS}".split()}
_MATH |= {"−": "-", "′": "'", "″": "''", "∕": "/", "ο": "o"}
_MATH |= {greek: rf"\mathrm{{{latin}}}" for greek, latin in zip("ΑΒΕΖΗΙΚΜΝΟΡΤΧ", "ABEZHIKMNOPTX")}
_MATH |= {char: f"^{base}" for char, base in zip("⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻ⁿ", "0123456789+-n")}
_MATH |= {char: f"_{base}" for char, base in zip("₀₁₂₃₄₅₆₇₈₉₊₋ᵢⱼₖₙₜ", "0123456789+-ijknt")}
_MATH_ACCENTS = {"\u0302": "hat", "\u0303": "tilde", "\u0304": "bar"}
_TEXT_ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0323\u0327\u0331",
        "`'^~=u.\"rHvdcb",
    )
)

# The default font encoding, OT1, lacks these. The LaTeX kernel can switch to T1 without a package.
_T1_COMMANDS = (
    "«guillemotleft »guillemotright ‹guilsinglleft ›guilsinglright ‚quotesinglbase „quotedblbase "
    "ÐDH ðdh ÞTH þth ĐDJ đdj ŊNG ŋng Ąk{A} ąk{a} Ęk{E} ęk{e} Įk{I} įk{i} Ųk{U} ųk{u} Ǫk{O} ǫk{o}"
)
_ESCAPES = (
    {char: "\\" + char for char in "&%$#_{}"}
    | {char: f"${math}$" for char, math in _MATH.items()}
    | {
        entry[0]: rf"{{\fontencoding{{T1}}\selectfont\{entry[1:]}}}"
        for entry in _T1_COMMANDS.split()
    }
    | dict.fromkeys("\u2006\u2009\u200a\u202f", r"\,")
    | dict.fromkeys("\u200b\u2060\ufe0f\ufeff", "")
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        '"': r"\texttt{\char34}",  # the default text font has no straight quotes
        "\xa0": "~",
        "–": "--",
        "—": "---",
        "ʻ": "‘",
        "ʼ": "’",
    }
)
# The other characters that the kernel defines for pdfLaTeX. A test compiles each.
KERNEL_CHARACTERS = frozenset(
    "¡¢£¤¥¦§¨©ª¬\xad®¯°´µ¶¸º¼½¾¿÷ÆæØøßẞıȷĲĳŁłŒœȘșȚțĢģǢǣƒˆˇ˘˙˜˝฿\u200c‐‑‒―‖‘’“”•…‰‱※‽⁄"
    "₡₤₦₩₫€₱℃№℗℞℠™℮←↑↓␣◦◯♪⟨⟩ﬀﬁﬂﬃﬄ"
    "ÀÁÂÃÄÅÇÈÉÊËÌÍÎÏÑÒÓÔÕÖÙÚÛÜÝàáâãäåçèéêëìíîïñòóôõöùúûüýÿĀāĂăĆćĈĉĊċČčĎďĒēĔĕĖėĚěĜĝĞğĠġĤĥĨĩĪīĬĭİ"
    "ĴĵĶķĹĺĻļĽľŃńŅņŇňŌōŎŏŐőŔŕŖŗŘřŚśŜŝŞşŠšŢţŤťŨũŪūŬŭŮůŰűŴŵŶŷŸŹźŻżŽžǍǎǏǐǑǒǓǔǰ"
)
_VIETNAMESE = re.compile("[ƠơƯư\u1ea0-\u1ef9]")
_TOKEN = re.compile("(.[\u0302-\u0304])|([-',])(?=\\2)|.")


def escape_text(text: str) -> str:
    """Write `text` as LaTeX source that typesets it literally."""
    return _TOKEN.sub(_escape_token, unicodedata.normalize("NFC", text))


def warn_about_unsupported_characters(source: str) -> None:
    """Name the characters in LaTeX `source` that pdfLaTeX rejects, and what they need."""
    characters = [c for c in dict.fromkeys(source) if not (c.isascii() or c in KERNEL_CHARACTERS)]
    if not characters:
        return
    remedy = "Compile with XeLaTeX or LuaLaTeX, with the fontspec package and a font that has them"
    if all(map(_VIETNAMESE.match, characters)):
        remedy += r", or load the vntex package: \usepackage[T5]{fontenc}"
    emit_warning(
        f"By default pdfLaTeX cannot typeset {format_values(characters, 10)} in this table. "
        f"{remedy}."
    )


def _escape_token(match: re.Match[str]) -> str:
    accented, doubled = match.groups()
    if accented:
        base, accent = accented[0], accented[1]
        if base in _MATH or (base.isascii() and base.isalnum()):
            return rf"$\{_MATH_ACCENTS[accent]}{{{_MATH.get(base, base)}}}$"
    escaped = "".join(map(_escape_character, match[0]))
    return escaped + r"\/" if doubled else escaped  # prevent ligatures such as --


def _escape_character(character: str) -> str:
    if character in _ESCAPES:
        return _ESCAPES[character]
    if character.isascii() or character in KERNEL_CHARACTERS:
        return character
    if unicodedata.category(character) == "Zs":
        return " "
    base, *accents = list(unicodedata.normalize("NFD", character))
    if base.isascii() and base.isalpha() and len(accents) == 1 and accents[0] in _TEXT_ACCENTS:
        return rf"\{_TEXT_ACCENTS[accents[0]]}{{{base}}}"
    return character
