"""Regrow a tree to record the split tests and candidates of each node."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lotustree.methods.lotus.search.config import SearchConfig
from lotustree.methods.lotus.search.grower import GrownTree, TreeSearch
from lotustree.tree.aggregation import AggregatedData
from lotustree.tree.structure import Tree


class SplitAttempt(NamedTuple):
    """A variable whose candidates were evaluated at a node.

    Attributes
    ----------
    variable : int
    candidates : ndarray
        CANDIDATE_DTYPE records.
    levels : ndarray
        A nominal variable's codes, in the order that its candidates partition.
    """

    variable: int
    candidates: np.ndarray
    levels: np.ndarray


class SearchRecord(NamedTuple):
    """The tests and candidates of each node, by node index.

    Attributes
    ----------
    grown : GrownTree
        Includes the fallback models of simple models.
    tests : ndarray
        VARIABLE_DTYPE records, nodes by variables.
    trials : list of list of SplitAttempt
        In evaluation order. The last one split the node, unless it is a leaf.
    """

    grown: GrownTree
    tests: np.ndarray
    trials: list[list[SplitAttempt]]


def recompute_split_tests(
    tree: Tree, is_terminal: np.ndarray, sample: AggregatedData, config: SearchConfig
) -> SearchRecord:
    """Regrow the subtree `tree`, computing every test at every node.

    `is_terminal` marks the leaves that growth did not split; their candidates are also
    evaluated again.
    """
    search = TreeSearch(sample, replace(config, keep_fallback_models=True), exact=True)
    grower = search.grower
    grower.set_fields(tests_lack_of_fit=True)
    index_by_number = {
        number: node_index for node_index, number in enumerate(tree.numbers.tolist())
    }
    is_searched = is_terminal | ~tree.is_leaf
    tests = np.zeros(
        (len(index_by_number), grower.variable_count), grower.variables.dtype
    )
    attempts: list[list[SplitAttempt]] = [[] for _ in index_by_number]
    grown_indices = np.zeros(len(index_by_number), np.int64)
    node_index = -1

    def record_node() -> None:
        tests[node_index] = grower.variables[:-1]
        attempt_numbers = tests["attempt_number"][node_index]
        for variable_index in np.argsort(attempt_numbers)[
            np.count_nonzero(attempt_numbers == 0) :
        ].tolist():
            variable = tests[node_index, variable_index]
            groups = grower.groups[variable["first_group"] :][: variable["group_count"]]
            candidates = grower.candidates[
                variable_index, : variable["candidate_count"]
            ]
            attempts[node_index].append(
                SplitAttempt(
                    variable_index, candidates.copy(), groups["min_value"].copy()
                )
            )

    for _ in search.iterate_growth(sample.counts, 1):
        if node_index >= 0:
            record_node()
        next_index = grower.stack[grower.state[0]["stack_size"] - 1]
        node_index = index_by_number[grower.nodes["number"][next_index]]
        grown_indices[node_index] = next_index
        grower.set_fields(max_depth=config.max_depth if is_searched[node_index] else 0)
    record_node()
    return SearchRecord(
        search.get_tree().select_subtree(tree, grown_indices), tests, attempts
    )
