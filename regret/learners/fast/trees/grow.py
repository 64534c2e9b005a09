"""The quick regression tree that all four ensembles share, on features that are sorted once.

scikit-learn breaks a tie between splits by rounding error and by a random order of features. This
tree does not imitate that. It reports any tie that could change a prediction, and leaves hints
that let `twin` settle it without repeating the rest of the work.
"""

import math
from typing import NamedTuple

import numpy as np

from regret.learners.fast.jit import as_int, in_place_kernel, select, subroutine
from regret.learners.fast.trees import screen, ties
from regret.learners.fast.trees.rows import (
    HINTED_NODES,
    NO_HINT,
    Counts,
    Keys,
    Places,
    Records,
    RowNumbers,
    Rows,
    Sample,
    route,
    split_ranges,
    units_per_target,
)
from regret.learners.fast.trees.screen import NO_SPLIT, Packed
from regret.learners.fast.trees.ties import MIRRORED, ROUTING, STRUCTURE, Sides
from streams.stream import Floats

_NODE = np.dtype(
    [
        ("start", np.int64),  # The node has the examples `start:stop`, in any one sorted order.
        ("stop", np.int64),
        ("first_routed", np.int64),  # These bound its part of `Workspace.routed`.
        ("last_routed", np.int64),
        ("depth", np.int64),
        ("number", np.int64),  # A node without a number has minus its nearest ancestor's.
        ("parent_weight", np.float64),  # This may be an upper bound.
        ("is_rerouted", np.bool_),  # A tie above it may send it other rows to predict than ours.
    ]
)
_MAX_OPEN_DEPTH = 2
_LAST_NODES_FIRST = ((7, 2), (6, 2), (3, 1), (5, 2), (4, 2), (2, 1), (1, 0))
"""These are the number and depth of each node that may be open, in reverse order of growing."""


class Workspace(NamedTuple):
    """The buffers for growing trees on one question's rows."""

    members: Keys
    """These are the sampled examples, in a copy for even depths and one for odd. A node has one
    range of a copy, in which its examples are sorted by each feature in turn."""
    routed: RowNumbers
    """These are the rows to predict. A node has one range of them."""
    places: Places
    """These say which open node each row starts in. At first, that is the root."""
    goes_left: Sides
    packed: Packed
    sums: Packed
    scores: Floats
    stack: Records
    """These are the nodes that are still to be grown."""


def workspace_for(rows: Rows) -> Workspace:
    """Allocate the buffers for growing trees on these rows."""
    examples, keys = len(rows.y), len(rows.sorted_keys)
    return Workspace(
        members=np.empty((2, keys + 1), np.uint64),
        routed=np.empty(len(rows.predictions) + 1, np.uint32),
        places=np.ones(len(rows.predictions), np.uint8),
        goes_left=np.empty(examples, np.uint8),
        packed=np.empty(examples, np.uint64),
        sums=np.empty(keys, np.uint64),
        scores=np.empty(keys),
        stack=np.empty(examples + 1, _NODE),
    )


@in_place_kernel
def grow(
    rows: Rows,
    sample: Sample,
    work: Workspace,
    hints: Records,
    open_nodes: int,
    max_depth: int,
    first_row: int,
    is_whole: bool,
) -> tuple[bool, int]:
    """Grow a tree, and write its `hints` and its predictions for the rows from `first_row` on.

    Only the `open_nodes` are grown: the root, or else what `lanes` has left.

    With `is_whole`, the sampled examples are predicted too. Without it, only the branches that
    those rows reach are grown, and the hints are of no use.

    Return whether a tie could change a prediction. If so, the predictions are incomplete. Also
    return the set of nodes whose rounding errors bear on that tie, with their ancestors.
    """
    features, largest = len(rows.columns), screen.largest_magnitude(sample.targets)
    scale = screen.pack(sample.targets, sample.counts, largest, sample.noise, work.packed)
    for number in range(HINTED_NODES):
        if _with_ancestors(number) & open_nodes:
            hints[number]["feature"] = NO_HINT
    pending = _push_open_nodes(rows, sample.counts, work, open_nodes, first_row, is_whole)
    is_tied, units = False, units_per_target(largest, len(rows.y))
    # Rounding at a node can change how many random numbers it takes, and so any later tie.
    rounded_so_far = rounded_before_tie = 0
    while pending:
        pending -= 1
        node = work.stack[pending]
        depth, number, size = node["depth"], node["number"], node["stop"] - node["start"]
        members = work.members[depth & 1][features * node["start"] : features * node["stop"]]
        routed = work.routed[node["first_routed"] : node["last_routed"]]
        if not (is_whole or len(routed)):
            continue

        scores = work.scores[: len(members) - 1]
        best, weight = screen.score_splits(members, size, work.packed, scale, work.sums, scores)
        least = screen.contending_score(best, weight, node["parent_weight"], scale)
        if least == NO_SPLIT:
            is_leaf = best == NO_SPLIT or ties.is_pure(members[:size], sample)
            tie, is_rounded = 0 if is_leaf else STRUCTURE, weight > 1
            _predict_leaf(members[:size], routed, sample, units, rows.predictions)
        else:
            contenders, position = screen.count_contenders(scores, least)
            split = ties.split_at(rows.columns, members, position)
            if contenders > 1 or depth + 1 < max_depth:
                ties.mark_sides(split, work.goes_left)
            tie = STRUCTURE if math.isnan(split.threshold) else 0
            if contenders > 1:
                tie |= ROUTING if node["is_rerouted"] else 0
                tie |= ties.compare_with_rivals(
                    rows.columns, members, scores, least, split, work.goes_left, routed
                )
            is_rounded = ties.turns_on_rounding(tie, split, sample)
            if tie == 0 and number > 0:
                hints[number]["feature"], hints[number]["threshold"] = (
                    split.feature,
                    split.threshold,
                )

            cut = split.left_size
            middle = route(routed, rows.columns[split.feature], split.threshold)
            if depth + 1 == max_depth:
                _predict_leaf(split.order[:cut], routed[:middle], sample, units, rows.predictions)
                _predict_leaf(split.order[cut:], routed[middle:], sample, units, rows.predictions)
            elif tie < STRUCTURE:
                children = work.members[1 - (depth & 1)][features * node["start"] :]
                _divide(members, work.goes_left, children, features * cut)
                _push_children(work.stack[pending:], cut, middle, weight, tie)
                pending += 2

        if is_rounded:
            rounded_so_far |= _with_ancestors(abs(number))
        is_tied |= tie >= ROUTING
        # scikit-learn may reach a node without a number before the nodes that we grew earlier.
        if tie >= ROUTING or (is_tied and number < 0):
            rounded_before_tie = rounded_so_far
    return is_tied, rounded_before_tie


@subroutine
def _push_open_nodes(
    rows: Rows, counts: Counts, work: Workspace, open_nodes: int, first_row: int, is_whole: bool
) -> int:
    """Put the open nodes on the stack, with their examples and rows to predict. Count them."""
    features, places = len(rows.columns), work.places[: len(rows.predictions)]
    pending = sampled = routed = 0
    for number, depth in _LAST_NODES_FIRST:
        if not open_nodes >> number & 1:
            continue
        node = work.stack[pending]
        node["start"], node["first_routed"] = sampled, routed
        is_member = work.goes_left
        for row in range(len(counts)):
            is_member[row] = (places[row] == number) & (counts[row] > 0)
        members = work.members[depth & 1][features * sampled :]
        sampled += _keep_members(rows.sorted_keys, is_member, members) // features
        routed += _list_routed(places, number, counts, first_row, is_whole, work.routed[routed:])
        node["stop"], node["last_routed"], node["is_rerouted"] = sampled, routed, False
        node["depth"], node["number"], node["parent_weight"] = depth, number, len(counts)
        pending += 1
    return pending


@subroutine
def _push_children(
    stack: Records, left_size: int, left_routed: int, weight: float, tie: int
) -> None:
    """Replace the node at the start of `stack` with its right child, and then add its left one."""
    right, left = stack[0], stack[1]
    number = right["number"]
    split_ranges(right, left, left_size, left_routed)
    # Down to the deepest open node, all keep the root's weight, so that lanes change no result.
    if left["depth"] > _MAX_OPEN_DEPTH:
        right["parent_weight"] = weight
    left["parent_weight"] = right["parent_weight"]
    left["is_rerouted"] = right["is_rerouted"] = right["is_rerouted"] or tie >= ROUTING
    if 0 < 2 * number < HINTED_NODES and not tie & MIRRORED:
        left["number"], right["number"] = 2 * number, 2 * number + 1
    else:
        left["number"] = right["number"] = -abs(number)


@subroutine
def _with_ancestors(number: int) -> int:
    """Return the set of a node and its ancestors."""
    nodes = 0
    while number:
        nodes |= 1 << number
        number >>= 1
    return nodes


@subroutine
def _keep_members(keys: Keys, is_member: Sides, kept: Keys) -> int:
    """Copy the keys of a node's examples, and return the number of those keys."""
    total = np.uint64(0)
    for index in range(len(keys)):
        key = kept[total] = keys[index]
        total += np.uint64(is_member[np.uint32(key)])
    return as_int(total)


@subroutine
def _list_routed(
    places: Places, number: int, counts: Counts, first_row: int, is_whole: bool, routed: RowNumbers
) -> int:
    """List a node's rows to predict, less those that a leaf predicts as its members. Count them."""
    total = np.uint64(0)
    for row in range(first_row, len(places)):
        routed[total] = row
        is_routed = row >= len(counts) or (counts[row] == 0) | (not is_whole)
        total += np.uint64(is_routed & (places[row] == number))
    return as_int(total)


@subroutine
def _divide(members: Keys, goes_left: Sides, children: Keys, right_start: int) -> None:
    """Copy a node's members to its children's ranges, and keep their order."""
    left, right = np.uint64(0), np.uint64(right_start)
    for index in range(len(members)):
        key = members[index]
        is_left = np.uint64(goes_left[np.uint32(key)])
        children[select(is_left, left, right)] = key
        left += is_left
        right += np.uint64(1) - is_left


@subroutine
def _predict_leaf(
    members: Keys, routed: RowNumbers, sample: Sample, units: float, predictions: Floats
) -> None:
    """Predict the members' mean target, for the members and for the rows that reach the leaf."""
    total = weight = 0
    for index in range(len(members)):
        row = np.uint32(members[index])
        total += as_int(sample.counts[row] * sample.targets[row] * units)
        weight += sample.counts[row]
    mean = np.float64(total) / weight / units
    for index in range(len(members)):
        predictions[np.uint32(members[index])] = mean
    for index in range(len(routed)):
        predictions[routed[index]] = mean
