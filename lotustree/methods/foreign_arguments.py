"""Errors for statsmodels' and partykit's arguments that have other names here."""

import inspect
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any, NamedTuple, cast

from lotustree.errors import LotusError


class ArgumentNameError(LotusError, TypeError):
    """An argument that other packages have, and lotustree spells differently."""


class _Equivalent(NamedTuple):
    """lotustree's `arguments` for a foreign one, each with a clause on its use."""

    arguments: Mapping[str, str]
    remark: str = ""


_WEIGHTS = {
    "sampling_weights": " for survey, case-control or inverse-probability weights",
    "freq_weights": " for counts of identical rows",
}
_EQUIVALENTS = {
    name: equivalent
    for names, equivalent in {
        "weights var_weights sample_weight caseweights": _Equivalent(_WEIGHTS),
        "minsize minbucket minsplit min_samples_leaf": _Equivalent(
            {"min_leaf": " for the least number of rows in a leaf"}
        ),
        "maxdepth": _Equivalent({"max_depth": ", where the root counts as 0, not 1"}),
        "cluster clusters cov_kwds": _Equivalent(
            {"groups": ", with a column name or an array of cluster labels"}
        ),
        "vcov": _Equivalent({"cov_type": ""}),
        "parm": _Equivalent({"focus": ", with the name of a term"}),
        "cores applyfun": _Equivalent({"n_jobs": ""}),
        "disp verbose": _Equivalent({"progress": ", as True or False"}),
        "random_state": _Equivalent({"seed": ""}),
        "mincriterion": _Equivalent({"alpha": ", which is 1 - mincriterion"}),
        "na_action": _Equivalent({"missing": ', as "drop" for complete rows'}),
        "link": _Equivalent({"family": ", as a statsmodels family with that link"}),
        "maxiter maxit tol epsilon method start_params": _Equivalent(
            {}, "The solver has no settings, so omit it."
        ),
        "use_t": _Equivalent({}, "Tests use t with clusters, and otherwise z."),
        "subset": _Equivalent({}, "Select the rows first, as in data[mask]."),
        "prune": _Equivalent({}, "Call prune(n_leaves) on the results."),
        "bonferroni": _Equivalent({}, "Split tests are always adjusted, so omit it."),
        "control": _Equivalent({}, "Pass each setting to fit() by keyword."),
    }.items()
    for name in names.split()
}
# By module, the parameter names of a method's constructor and of its `fit`.
_PARAMETERS: dict[str, dict[str, set[str]]] = defaultdict(dict)


def reject_foreign_arguments[F: Callable[..., Any]](function: F) -> F:
    """Make `function` give lotustree's spelling of an argument that it lacks.

    Apply it to a method's constructor and `fit`, which must be in one module. Each then
    also redirects the other's arguments.
    """
    parameters_by_function = _PARAMETERS[function.__module__]
    names = set(inspect.signature(function).parameters)
    parameters_by_function[function.__name__] = names

    @wraps(function)
    def check_and_call(*args: Any, **options: Any) -> Any:
        for name in options:
            if name not in names and (
                remedy := _describe_remedy(name, parameters_by_function)
            ):
                raise ArgumentNameError(
                    f"{function.__name__}() has no argument {name}=. {remedy}"
                )
        return function(*args, **options)

    return cast(F, check_and_call)


def _describe_remedy(name: str, parameters_by_function: Mapping[str, set[str]]) -> str:
    """Say what replaces the argument `name`, or return "" if it is unknown."""
    equivalent = _EQUIVALENTS.get(name, _Equivalent({name: ""}))
    clauses = [
        f"{argument}= to {function_name}(){usage}"
        for argument, usage in equivalent.arguments.items()
        for function_name, parameters in parameters_by_function.items()
        if argument in parameters
    ]
    if clauses:
        return f"Pass {', or '.join(clauses)}."
    if name in _EQUIVALENTS and equivalent.arguments:
        argument = next(iter(equivalent.arguments))
        return f"This method has no equivalent; that of lotus is {argument}=."
    return equivalent.remark
