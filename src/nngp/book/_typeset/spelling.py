"""The many ways to write one thing in TeX, and the one that the checker uses."""

import re

from nngp.book._typeset.arithmetic import FUNCTIONS, MOMENTS

_DISPLAYS = r"(?:align|aligned|flalign|gather|gathered|equation|eqnarray|multline|split)\*?"
_LAYOUT = rf"""
    \$ | ~ | %.* | \{{\}} | \\[][(),;:!>\s] | \\(?:left|right)\.
    | \\(?:left|middle|right|[bB]igg?[lmr]?|(?:display|text)style|(?:no)?limits|nonumber|notag)
      (?![a-zA-Z])
    | \\(?:tag|label|hspace|[hv]?phantom)\*?\{{[^{{}}]*\}}
    | \\(?:begin|end)\{{{_DISPLAYS}\}} | \\(?:begin|end)\{{align(?:ed)?at\*?\}}(?:\{{\d\}})?
    | \\text\{{[^{{}}]*:\s*\}}
"""
# One symbol. A font counts as part of the word that it sets.
SYMBOL = re.compile(
    rf"""(?P<layout>{_LAYOUT})
    | \\(?P<font>text|textrm|mbox|operatorname|mathrm|mathsf|mathbb|begin|end)(?![a-zA-Z])\*?\s*
      (?P<word>\{{[^{{}}]*\}}|[a-zA-Z0-9])
    | \{{\\rm\s+(?P<roman>[a-zA-Z]+)\}}
    | (?P<prime>\^\s*(?:\\prime|\{{\s*\\prime\s*\}}))
    | (?P<row>\\\\(?:\[[-\d.]+(?:pt|mm|em|ex)\])?)
    | \\[a-zA-Z]+ | \\. | \#[a-zA-Z]? | \S
    """,
    re.VERBOSE,
)
UPRIGHT_D = r"\operatorname{d}"
# The first word of each line stands for the rest.
_SYNONYMS = r"""
    \frac \tfrac \dfrac \cfrac
    \binom \tbinom \dbinom
    \le \leq \leqslant
    \ge \geq \geqslant
    \ne \neq
    < \lt
    > \gt
    | \vert \lvert \rvert
    \| \Vert \lVert \rVert
    ( \{ \lbrace
    ) \} \rbrace
    [ \lbrack
    ] \rbrack
    \to \rightarrow
    \quad \qquad
    \log \ln
    \hat \widehat
    \tilde \widetilde
    \boldsymbol \bm
    \top \intercal \mathsf{T} \operatorname{T}
    e \operatorname{e}
    i \operatorname{i}
    \mathbb{E} \operatorname{E}
    \operatorname{Var} \operatorname{var}
    \operatorname{Cov} \operatorname{cov}
    \operatorname{Re} \Re
    \operatorname{Im} \Im
    \operatorname{tr} \operatorname{Tr}
    \operatorname{sign} \operatorname{sgn}
    \begin{pmatrix} \begin{bmatrix}
    \end{pmatrix} \end{bmatrix}
    \begin{cases} \begin{dcases}
    \end{cases} \end{dcases}
"""
SYNONYMS = {word: words[0] for words in map(str.split, _SYNONYMS.split("\n")) for word in words}
SYNONYMS |= {rf"\operatorname{{{f[1:]}}}": f for f in FUNCTIONS if f[1:].isalpha()}
_OPERATORS = {*FUNCTIONS, *MOMENTS, *SYNONYMS, UPRIGHT_D}


def spelt(symbol: re.Match) -> str:
    text, font = symbol[0], symbol["font"]
    if symbol["prime"] or symbol["row"]:
        return "'" if symbol["prime"] else "\\\\"
    if font or symbol["roman"]:
        word = (symbol["word"] or symbol["roman"]).strip("{} .,")
        if font in ("text", "textrm", "mbox"):
            font = "operatorname" if rf"\operatorname{{{word}}}" in _OPERATORS else "text"
        elif font in ("mathrm", None):
            font = "operatorname"
        text = f"\\{font}{{{word}}}"
    return SYNONYMS.get(text, text)
