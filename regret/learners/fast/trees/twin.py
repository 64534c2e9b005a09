"""A twin of scikit-learn's regression tree, which does the same arithmetic in the same order.

It follows the behaviour of `DepthFirstTreeBuilder`, `BestSplitter` and `MSE` in scikit-learn 1.9
and 1.10, so it breaks every tie as they do. It is quicker because it skips what cannot matter: the
search at a node whose split is hinted, and the sorts whose order no later sum depends on.
"""

from typing import NamedTuple

import numpy as np

from regret.learners.fast.jit import EPS, as_int, in_place_kernel, merged_subroutine, subroutine
from regret.learners.fast.trees.rows import (
    HINTED_NODES,
    MIN_SPLIT_GAP,
    NO_HINT,
    RANK_SHIFT,
    Counts,
    Floats32,
    Keys,
    Records,
    RowNumbers,
    Rows,
    route,
    split_ranges,
    threshold_between,
)
from regret.learners.fast.trees.twin_sort import (
    Ranks,
    SortBuffers,
    has_clash,
    partition,
    sort_buffers,
    sort_rows,
)
from streams.stream import Floats

_NODE = np.dtype(
    [
        ("start", np.int64),  # These bound the node's part of `TwinWorkspace.members`.
        ("stop", np.int64),
        ("first_routed", np.int64),  # These bound its part of `TwinWorkspace.routed`.
        ("last_routed", np.int64),
        ("depth", np.int64),
        ("number", np.int64),  # This is 0 for a node that is too deep to have a hint.
        ("constants", np.int64),  # This many features were found constant in its ancestors.
        ("impurity", np.float64),  # This is computed from its parent's sums.
    ]
)
_FEATURE = np.dtype(
    [
        ("rank_count", np.int64),  # This is the number of distinct values of feature i.
        ("shuffled", np.int64),  # This is the ith feature of a shuffle that all the nodes continue.
        ("constant", np.int64),  # This is the ith feature that was found constant on this branch.
        ("visited", np.int64),  # This is the ith feature that the current node sorts by.
    ]
)


class TwinWorkspace(NamedTuple):
    """The buffers for growing the twin's trees on one question's rows."""

    ranks: Ranks
    """These number each feature's distinct values in order. They are indexed by feature and row."""
    features: Records
    members: RowNumbers
    routed: RowNumbers
    stack: Records
    sorting: SortBuffers
    is_trusted: bool
    """If this is false, `exact.grow_exactly` uses scikit-learn's builder and not the twin."""


class Fit(NamedTuple):
    """What scikit-learn would give one tree's builder."""

    sample: RowNumbers
    """These are the examples, in scikit-learn's order. A row may be repeated, or weigh 0."""
    targets: Floats
    weights: Counts
    """These, like the targets, are indexed by row."""
    state: int
    """This starts the splitter's random numbers."""
    max_depth: int


class _Sums(NamedTuple):
    """The weight of some examples, and the weighted sums of their targets and squared targets."""

    weight: float
    targets: float
    squares: float


def twin_workspace_for(rows: Rows, *, is_trusted: bool) -> TwinWorkspace:
    """Allocate the buffers, and rank these rows. After `rank_rows`, it serves for fewer rows."""
    shape = features, examples = len(rows.columns), len(rows.y)
    work = TwinWorkspace(
        ranks=np.empty(shape, np.uint32),
        features=np.empty(features, _FEATURE),
        members=np.empty(examples, np.uint32),
        routed=np.empty(len(rows.predictions), np.uint32),
        stack=np.empty(examples + 1, _NODE),
        sorting=sort_buffers(examples),
        is_trusted=is_trusted,
    )
    rank_rows(rows.sorted_keys, work.ranks, work.features)
    return work


@in_place_kernel
def rank_rows(sorted_keys: Keys, ranks: Ranks, features: Records) -> None:
    """Fill a workspace's `ranks` and `features` for one question's rows."""
    examples = len(sorted_keys) // len(ranks)
    for feature in range(len(ranks)):
        keys, rank = sorted_keys[feature * examples :], 0
        previous = keys[0] >> RANK_SHIFT
        for index in range(examples):
            rank += keys[index] >> RANK_SHIFT != previous
            ranks[feature, np.uint32(keys[index])], previous = rank, keys[index] >> RANK_SHIFT
        features[feature]["rank_count"] = rank + 1


@merged_subroutine
def grow_twin(
    rows: Rows, fit: Fit, work: TwinWorkspace, hints: Records, rounded_nodes: int, first_row: int
) -> None:
    """Grow scikit-learn's tree, and write its predictions for the rows from `first_row` on.

    `hints` and `rounded_nodes` come from `grow`. Sums have scikit-learn's rounding errors in those
    nodes. With `ALL_NODES`, so have the predictions.
    """
    columns, targets, weights, state = rows.columns, fit.targets, fit.weights, fit.state
    root = _sum(fit.sample, targets, weights)
    _push_root(work, fit, first_row, len(rows.predictions), _impurity(root))
    pending = 1
    while pending:
        pending -= 1
        node = work.stack[pending]
        members = work.members[node["start"] : node["stop"]]
        routed = work.routed[node["first_routed"] : node["last_routed"]]
        total = _sum(members, targets, weights)

        # As in scikit-learn, an impurity or improvement that overflows to NaN stops no split.
        is_leaf = node["depth"] >= fit.max_depth or len(members) < 2 or node["impurity"] <= EPS
        if not is_leaf:
            visits, constants, state = _visit(
                columns, members, work.features, node["constants"], state
            )
            number = node["number"]
            feature, threshold = hints[number]["feature"], hints[number]["threshold"]
            if feature == NO_HINT:
                feature, threshold = _search(columns, members, visits, fit, total, work)
            elif rounded_nodes >> number & 1:
                for visit in range(_first_lasting_sort(members, visits, work), visits):
                    _sort_for_visit(members, visit, work)

            if feature != NO_HINT:
                left_size = partition(members, columns[feature], threshold)
                left, right = _child_sums(members, left_size, targets, weights, total)
                if not _improvement(node["impurity"], left, right, root.weight) + EPS < 0:
                    left_routed = route(routed, columns[feature], threshold)
                    _push_children(
                        work.stack[pending:], left_size, left_routed, constants, left, right
                    )
                    pending += 2
                    continue
        for index in range(len(routed)):
            rows.predictions[routed[index]] = total.targets / total.weight


@subroutine
def _push_root(
    work: TwinWorkspace, fit: Fit, first_row: int, row_count: int, impurity: float
) -> None:
    size = np.uint64(0)
    for index in range(len(fit.sample)):
        work.members[size] = fit.sample[index]
        size += np.uint64(fit.weights[fit.sample[index]] > 0)
    for row in range(first_row, row_count):
        work.routed[row] = row
    for feature in range(len(work.features)):
        work.features[feature]["shuffled"] = feature
    root = work.stack[0]
    root["start"], root["stop"] = 0, size
    root["first_routed"], root["last_routed"] = first_row, row_count
    root["depth"], root["number"], root["constants"], root["impurity"] = 0, 1, 0, impurity


@subroutine
def _push_children(
    stack: Records,
    left_size: int,
    left_routed: int,
    constants: int,
    left_sums: _Sums,
    right_sums: _Sums,
) -> None:
    """Replace the node at the start of `stack` with its right child, and then add its left one."""
    right, left = stack[0], stack[1]
    number = right["number"]
    split_ranges(right, left, left_size, left_routed)
    left["constants"] = right["constants"] = constants
    left["impurity"], right["impurity"] = _impurity(left_sums), _impurity(right_sums)
    if 0 < 2 * number < HINTED_NODES:
        left["number"], right["number"] = 2 * number, 2 * number + 1
    else:
        left["number"] = right["number"] = 0


@subroutine
def _visit(
    columns: Floats32, members: RowNumbers, features: Records, known: int, state: int
) -> tuple[int, int, int]:
    """Draw the order in which a node visits the features, and write it to the field `visited`.

    The shuffle starts with the `known` constant features. Drawing one takes a random number, but
    is no visit. Newly found constants follow them, and the others are moved to the end as drawn.
    Return the number of visits, the number of constants, and the random numbers' new state.
    """
    visits = known_drawn = found = 0
    undrawn_stop = len(features)
    while undrawn_stop > known + found:
        state = _xorshift(state)
        drawn = known_drawn + (state & 0x7FFFFFFF) % (undrawn_stop - found - known_drawn)
        if drawn < known:
            place = known_drawn
            known_drawn += 1
        else:
            drawn += found
            features[visits]["visited"] = features[drawn]["shuffled"]
            visits += 1
            if _is_constant(columns[features[drawn]["shuffled"]], members):
                place = known + found
                found += 1
            else:
                undrawn_stop -= 1
                place = undrawn_stop
        a, b = features[drawn], features[place]
        a["shuffled"], b["shuffled"] = b["shuffled"], a["shuffled"]
    for index in range(known + found):
        if index < known:
            features[index]["shuffled"] = features[index]["constant"]
        else:
            features[index]["constant"] = features[index]["shuffled"]
    return visits, known + found, state


@subroutine
def _xorshift(state: int) -> int:
    """Return the next state of Marsaglia's 32-bit generator. A state of 0 counts as 1."""
    state += state == 0
    state ^= (state << 13) & 0xFFFFFFFF
    state ^= state >> 17
    return state ^ (state << 5) & 0xFFFFFFFF


@subroutine
def _is_constant(column: Floats32, members: RowNumbers) -> bool:
    low = high = column[members[0]]
    for index in range(len(members)):
        value = column[members[index]]
        low, high = value if value < low else low, value if value > high else high
        if high > low + MIN_SPLIT_GAP:
            return False
    return True


@merged_subroutine
def _search(
    columns: Floats32, members: RowNumbers, visits: int, fit: Fit, total: _Sums, work: TwinWorkspace
) -> tuple[int, float]:
    """Return the feature and threshold of the first best split, or `NO_HINT` if there is none."""
    best, feature, threshold = -np.inf, NO_HINT, 0.0
    for visit in range(visits):
        visited = _sort_for_visit(members, visit, work)
        proxy, at = _best_split(columns[visited], members, fit.targets, fit.weights, total)
        if proxy > best:
            best, feature, threshold = proxy, visited, at
    return feature, threshold


@subroutine
def _sort_for_visit(members: RowNumbers, visit: int, work: TwinWorkspace) -> int:
    """Sort the members by a visit's feature, from their present order, and return it."""
    feature: int = work.features[visit]["visited"]
    sort_rows(members, work.ranks[feature], work.features[feature]["rank_count"], work.sorting)
    return feature


@subroutine
def _first_lasting_sort(members: RowNumbers, visits: int, work: TwinWorkspace) -> int:
    """Return the last visit whose sort forgets the earlier order, or 0 if there is none."""
    for visit in range(visits - 1, 0, -1):
        ranks = work.ranks[work.features[visit]["visited"]]
        if not has_clash(members, ranks, work.sorting.row_of_rank):
            return visit
    return 0


@subroutine
def _sum(members: RowNumbers, targets: Floats, weights: Counts) -> _Sums:
    weight = total = squares = 0.0
    for index in range(len(members)):
        row = members[index]
        weight += weights[row]
        total += weights[row] * targets[row]
        squares += weights[row] * targets[row] * targets[row]
    return _Sums(weight, total, squares)


@subroutine
def _move_cut(
    members: RowNumbers,
    old: int,
    new: int,
    left: _Sums,
    total: _Sums,
    targets: Floats,
    weights: Counts,
) -> _Sums:
    """Given the sums of the first `old` members, return those of the first `new`, less squares.

    If the end is nearer, scikit-learn subtracts from the total instead, which rounds differently.
    """
    if new - old <= len(members) - new:
        weight, target_sum = left.weight, left.targets
        for index in range(old, new):
            row = members[np.uint64(index)]
            weight += weights[row]
            target_sum += weights[row] * targets[row]
    else:
        weight, target_sum = total.weight, total.targets
        for index in range(len(members) - 1, new - 1, -1):
            row = members[np.uint64(index)]
            weight -= weights[row]
            target_sum -= weights[row] * targets[row]
    return _Sums(weight, target_sum, 0.0)


@subroutine
def _best_split(
    column: Floats32, members: RowNumbers, targets: Floats, weights: Counts, total: _Sums
) -> tuple[float, float]:
    """Return the best proxy for the gain among sorted members, and the first threshold with it."""
    best, threshold = -np.inf, 0.0
    left, left_size = _Sums(0.0, 0.0, 0.0), 0
    for cut in range(1, len(members)):
        below, above = column[members[cut - 1]], column[members[cut]]
        if above > below + MIN_SPLIT_GAP:
            left, left_size = _move_cut(members, left_size, cut, left, total, targets, weights), cut
            right_sum, right_weight = total.targets - left.targets, total.weight - left.weight
            proxy = left.targets * left.targets / left.weight + right_sum * right_sum / right_weight
            if proxy > best:
                best, threshold = proxy, threshold_between(below, above)
    return best, threshold


@subroutine
def _child_sums(
    members: RowNumbers, left_size: int, targets: Floats, weights: Counts, total: _Sums
) -> tuple[_Sums, _Sums]:
    """Return the sums of a node's children, from which their impurities are computed."""
    left = _move_cut(members, as_int(0), left_size, _Sums(0.0, 0.0, 0.0), total, targets, weights)
    squares = _sum(members[:left_size], targets, weights).squares
    right = _Sums(total.weight - left.weight, total.targets - left.targets, total.squares - squares)
    return _Sums(left.weight, left.targets, squares), right


@subroutine
def _impurity(sums: _Sums) -> float:
    mean = sums.targets / sums.weight
    return sums.squares / sums.weight - mean * mean


@subroutine
def _improvement(impurity: float, left: _Sums, right: _Sums, root_weight: float) -> float:
    """Return the fall in impurity from a split, as a share of the whole tree's weight."""
    weight = left.weight + right.weight
    fall = impurity - right.weight / weight * _impurity(right)
    fall -= left.weight / weight * _impurity(left)
    return weight / root_weight * fall
