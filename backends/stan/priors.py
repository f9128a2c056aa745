"""Telling from a program's text whether its priors integrate to one.

A declared bound cuts a distribution off without renormalising it, which no sampler notices but
which changes the marginal likelihood. Only the forms known here count as normalised.
"""

import re
from collections.abc import Iterable
from contextlib import suppress
from itertools import accumulate

from .source import blocks

_Bounds = tuple[str | float, ...]  # lower and upper: a number, an expression, or "" for none

_SUPPORTS: dict[str, _Bounds] = {
    **dict.fromkeys(["normal", "std_normal", "student_t", "cauchy", "logistic"], ("", "")),
    **dict.fromkeys(["double_exponential", "gumbel", "skew_normal", "exp_mod_normal"], ("", "")),
    **dict.fromkeys(["multi_normal", "multi_normal_cholesky", "multi_normal_prec"], ("", "")),
    **dict.fromkeys(["multi_student_t", "multi_student_t_cholesky"], ("", "")),
    **dict.fromkeys(["lognormal", "exponential", "gamma", "inv_gamma", "weibull"], (0, "")),
    **dict.fromkeys(["chi_square", "inv_chi_square", "scaled_inv_chi_square"], (0, "")),
    **dict.fromkeys(["frechet", "rayleigh", "loglogistic"], (0, "")),
    **dict.fromkeys(["beta", "beta_proportion"], (0, 1)),
}
_PLAIN_TYPES = ("real", "vector", "row_vector", "matrix")
_PRIORS_OF_TYPES = {
    "simplex": ("dirichlet",),
    "corr_matrix": ("lkj_corr",),
    "cholesky_factor_corr": ("lkj_corr_cholesky",),
    "cov_matrix": ("wishart", "inv_wishart"),
}
_DECLARATION = re.compile(r"(?:array\[.*?\] )?(?P<type>\w+)(?: ?< ?(?P<bounds>.*)>)?")
_BOUNDS = re.compile(r"(?:lower=(.*?))?(?:(?:, )?upper=(.*))?")


def doubtful_priors(canonical: str, parameters: Iterable[str]) -> list[str]:
    """Return the parameters that are not seen to have one normalised prior."""
    found = blocks(canonical)
    declarations = [text.strip() for text in found.get("parameters", "").split(";")]
    return [
        name
        for name in parameters
        if not any(
            _is_normalised(name, declaration, found.get("model", ""))
            for declaration in declarations
            if re.search(rf" {name}(, \w+)*$", declaration)
        )
    ]


def _is_normalised(name: str, declaration: str, model: str) -> bool:
    if not (declared := _DECLARATION.match(declaration)):
        return False
    constraint = declared["bounds"] or ""
    is_affine = constraint.startswith(("offset=", "multiplier="))
    if not (limits := _BOUNDS.fullmatch("" if is_affine else constraint)):
        return False
    bounds = tuple(map(_bound, limits.groups("")))
    priors = _statements(name, model)
    if len(priors) != 1 or not _runs_once_per_element(prior := priors[0], declaration):
        return False
    if not _is_balanced(prior["arguments"] or ""):  # the call is only part of an expression
        return False
    if prior["cut"] and not (declaration.startswith("real") and bounds[0] == _bound(prior["cut"])):
        return False
    if declared["type"] not in _PLAIN_TYPES:
        return prior["family"] in _PRIORS_OF_TYPES.get(declared["type"], ())
    support = _SUPPORTS.get(prior["family"], ())
    if prior["family"] == "uniform":
        support = tuple(map(_bound, prior["arguments"].split(",")))
    if len(support) != 2:
        return False
    return (bool(prior["cut"]) or bounds[0] in ("", support[0])) and bounds[1] in ("", support[1])


def _statements(name: str, model: str) -> list[re.Match[str]]:
    """Find ``target += family_lpdf(name | ...)``, perhaps less ``family_lccdf(cut | ...)``."""
    start = r"(?:^|(?<=[;{})] )|(?<=else ))"
    subject = rf"(?:to_vector\({name}\)|{name}(?:\[(?P<index>[^;|]*)\])?)"
    density = rf"(?P<family>\w+)_lpdf\({subject}(?: ?\|(?P<arguments>[^;]*?))?\)"
    truncation = r" - (?P=family)_lccdf\((?P<cut>[^;|]*?) ?\|(?P=arguments)\)"
    return list(re.finditer(rf"{start}target \+= {density}(?:{truncation})?;", model))


def _runs_once_per_element(prior: re.Match[str], declaration: str) -> bool:
    """Tell whether a statement is on a whole parameter, or in a loop over its first dimension."""
    before, n_closed = prior.string[: prior.start()], 1
    while n_closed:
        before, n_closed = re.subn(r"\{[^{}]*\}", ";", before)
    # What is left of each open brace, back to the previous statement, controls this one.
    control = " ".join(filter(None, (text.split(";")[-1].strip() for text in before.split("{"))))
    if prior["index"] is None:
        return not control
    size = re.search(r"\[([^,\]]*)", re.sub("<.*>", "", declaration))
    return size is not None and control == f"for ({prior['index']} in 1 : {size[1]})"


def _is_balanced(text: str) -> bool:
    return min(accumulate((c == "(") - (c == ")") for c in text), default=0) >= 0


def _bound(expression: str) -> str | float:
    with suppress(ValueError):
        return float(expression)
    return expression.replace(" ", "")
