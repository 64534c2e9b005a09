"""Finding the certain splits of several shallow trees at once, with one tree in each vector lane.

The trees of neighbouring steps share their sorted rows: a row that a step has not seen weighs 0 in
its lane. So no row is ever moved. Each node walks all the rows, and adds those that are in it.

A split is certain if no other comes within the bound in `screen`. A node without such a split is
left *open*, and `grow` grows it by itself.
"""

from typing import NamedTuple

import numpy as np

from regret.learners.fast.jit import as_int, in_place_kernel, inlined_subroutine, subroutine
from regret.learners.fast.trees import screen
from regret.learners.fast.trees.rows import (
    MIN_SPLIT_GAP,
    NO_HINT,
    RANK_SHIFT,
    ROOT,
    Floats32,
    Keys,
    Places,
    Records,
    Rows,
    Sample,
    ranks_of,
    sorted_keys_of,
    threshold_between,
    units_per_target,
)
from regret.learners.fast.trees.screen import NO_SPLIT, Scale
from regret.learners.fast.vectors import (
    Vector,
    Vectors,
    convert,
    fill,
    load,
    store,
    where,
    zero_vectors,
)
from streams.stream import Floats, Ints

MAX_DEPTH = 3
"""Every node costs a walk of all the rows, so each further level would double the time."""
MAX_EXAMPLES = 4096
"""With more examples, 32-bit sums are too coarse to tell neighbouring splits apart."""

_QUANTA_PER_UNIT = 2.0**-33
"""No sum of targets then exceeds 2^29 quanta, so that none overflows when it is centred."""
_SCORE_ERROR = 2.0**-20
"""This bounds the relative error of a score, which has at most 8 roundings of 2^-24."""

_TREE = np.dtype(
    [
        ("first_row", np.int64),  # This is the shared row that is the tree's first example.
        ("examples", np.int64),
        ("quantum", np.float64),
        ("largest", np.float64),  # This bounds the magnitude of a target.
        ("noise", np.float64),
    ]
)


class _Node(NamedTuple):
    """The node that is being searched, in each tree. Each field is an array of vectors."""

    targets: Vectors
    """For each row in the node, this is its weight times its target's distance in quanta from a
    whole number near the node's mean. It is 0 for the other rows."""
    weights: Vectors
    total_weight: Vectors
    best_scores: Vectors
    """These are the best score and the second best."""
    best_position: Vectors


class Lanes(NamedTuple):
    """The shared examples, and each lane's tree. Nodes are numbered as hints are."""

    depth: int
    """This is the trees' depth, or 0 if there are no lanes, and every root is left open."""
    columns: Floats32
    sorted_keys: Keys
    trees: Records
    weights: Vectors
    targets: Vectors
    """These are the targets times their weights, in the whole units of `units_per_target`."""
    units: Vectors
    quanta: Vectors
    """These are the same products, in whole quanta."""
    places: Vectors
    """For each row, this is the leaf or the open node that it is in."""
    node: _Node
    features: Vectors
    """For each node, this is the feature of its certain split, or else `NO_HINT`."""
    thresholds: Vectors
    last_left: Vectors
    """For each node, this is the greatest 32-bit value that its split sends left."""
    means: Vectors
    """For each leaf, this is its mean target."""


def lanes_for(X: Floats, first_rows: Ints, depth: int) -> Lanes:
    """Allocate the lanes for trees whose examples start at these rows of `X`."""
    columns = np.ascontiguousarray(X.T, np.float32)
    rows, nodes = len(X), 2 ** (MAX_DEPTH + 1)
    trees = np.zeros(len(first_rows), _TREE)
    trees["first_row"] = first_rows
    node = _Node(
        targets=zero_vectors(rows, np.int32),
        weights=zero_vectors(rows, np.float32),
        total_weight=zero_vectors(1, np.float32),
        best_scores=zero_vectors(2, np.float32),
        best_position=zero_vectors(1, np.int32),
    )
    return Lanes(
        depth,
        columns,
        sorted_keys_of(ranks_of(columns)),
        trees,
        targets=zero_vectors(rows, np.int64),
        weights=zero_vectors(rows, np.int32),
        units=zero_vectors(1, np.float64),
        quanta=zero_vectors(rows, np.int32),
        places=zero_vectors(rows, np.int32),
        node=node,
        features=zero_vectors(nodes, np.int32),
        thresholds=zero_vectors(nodes, np.float64),
        last_left=zero_vectors(nodes, np.float32),
        means=zero_vectors(nodes, np.float64),
    )


NO_LANES = lanes_for(np.empty((0, 1)), np.empty(0, np.int64), depth=0)


@inlined_subroutine
def put_sample(lanes: Lanes, lane: int, sample: Sample) -> None:
    """Set what the tree in a lane is fitted to."""
    if not lanes.depth:
        return
    tree, examples = lanes.trees[lane], len(sample.targets)
    largest = screen.largest_magnitude(sample.targets)
    tree["examples"], tree["noise"], tree["largest"] = examples, sample.noise, largest
    units = lanes.units[0, lane] = units_per_target(largest, examples)
    tree["quantum"] = 1 / (units * _QUANTA_PER_UNIT)
    targets, weights = lanes.targets[tree["first_row"] :], lanes.weights[tree["first_row"] :]
    for row in range(examples):
        targets[row, np.uint64(lane)] = sample.counts[row] * sample.targets[row] * units
        weights[row, np.uint64(lane)] = sample.counts[row]


@in_place_kernel
def find_certain_splits(lanes: Lanes) -> None:
    """Grow each lane's tree, as far as its splits are certain."""
    if not lanes.depth:
        return
    per_unit, depth = fill(np.float64(_QUANTA_PER_UNIT)), lanes.depth
    for row in range(len(lanes.places)):
        quanta = convert(load(lanes.targets, row), np.float64) * per_unit
        store(lanes.quanta, row, convert(quanta, np.int32))
        store(lanes.places, row, fill(np.int32(1)))
    for level in range(depth):
        for number in range(1 << level, 2 << level):
            _score_splits(lanes.sorted_keys, lanes.node, _select_node(lanes, number))
            for lane in range(len(lanes.trees)):
                _accept_if_certain(lanes, lane, number)
        _send_to_children(lanes, level)
    for number in range(1 << depth, 2 << depth):
        _average_leaf(lanes, number)


@subroutine
def _select_node(lanes: Lanes, number: int) -> Vector:
    """Fill in the rows and the weight of `lanes.node`, and return the mean of its `targets`."""
    here, zero = fill(np.int32(number)), fill(np.int32(0))
    total = weight = zero
    for row in range(len(lanes.places)):
        is_here = load(lanes.places, row) == here
        total = total + where(is_here, load(lanes.quanta, row), zero)
        weight = weight + where(is_here, load(lanes.weights, row), zero)
    divisor = where(weight > zero, weight, fill(np.int32(1)))
    centre = convert(convert(total, np.float64) / convert(divisor, np.float64), np.int32)
    for row in range(len(lanes.places)):
        is_here, count = load(lanes.places, row) == here, load(lanes.weights, row)
        centred = load(lanes.quanta, row) - count * centre
        store(lanes.node.targets, row, where(is_here, centred, zero))
        store(lanes.node.weights, row, convert(where(is_here, count, zero), np.float32))
    store(lanes.node.total_weight, 0, convert(weight, np.float32))
    return convert(total - weight * centre, np.float32) / convert(divisor, np.float32)


@subroutine
def _score_splits(sorted_keys: Keys, node: _Node, mean: Vector) -> None:
    """Find a node's two best scores, which are as in `screen`, and the best one's position."""
    rows, total_weight = len(node.targets), load(node.total_weight, 0)
    best = second = no_split = fill(np.float32(NO_SPLIT))
    best_position = fill(np.int32(0))
    for first in range(0, len(sorted_keys), rows):
        left_sum = fill(np.int32(0))
        left_weight = scored_weight = fill(np.float32(0))
        for position in range(np.uint64(first), np.uint64(first + rows - 1)):
            key, next_key = sorted_keys[position], sorted_keys[position + np.uint64(1)]
            left_sum = left_sum + load(node.targets, np.uint32(key))
            left_weight = left_weight + load(node.weights, np.uint32(key))
            if key >> RANK_SHIFT == next_key >> RANK_SHIFT:
                continue
            excess = convert(left_sum, np.float32) - left_weight * mean
            score = excess * excess / (left_weight * (total_weight - left_weight))
            is_new_split = (left_weight > scored_weight) & (left_weight < total_weight)
            score, scored_weight = where(is_new_split, score, no_split), left_weight
            best_position = where(score > best, fill(np.int32(position)), best_position)
            lesser = where(best < score, best, score)
            second = where(lesser > second, lesser, second)
            best = where(score > best, score, best)
    store(node.best_scores, 0, best)
    store(node.best_scores, 1, second)
    store(node.best_position, 0, best_position)


@inlined_subroutine
def _accept_if_certain(lanes: Lanes, lane: int, number: int) -> None:
    """Record the best split of one tree's node, if scikit-learn can choose no other."""
    node, tree = lanes.node, lanes.trees[lane]
    lanes.features[number, lane] = NO_HINT
    # `screen` allows for one quantum, which truncation takes. The node's mean is within a quantum
    # of 0, so its 4 roundings add at most 2^-22 W quanta to a root, far less than another √W.
    noise = tree["noise"] + tree["quantum"]
    scale = Scale(np.uint64(0), tree["quantum"], tree["largest"] + tree["noise"], noise)
    best, weight = node.best_scores[0, lane] * (1 - _SCORE_ERROR), node.total_weight[0, lane]
    least = screen.contending_score(best, np.float64(weight), np.float64(tree["examples"]), scale)
    if least == NO_SPLIT or node.best_scores[1, lane] * (1 + _SCORE_ERROR) >= least:
        return
    position = np.int64(node.best_position[0, lane])
    feature, following = position // len(node.weights), position + 1
    while node.weights[np.uint32(lanes.sorted_keys[following]), lane] == 0:
        following += 1
    below = lanes.columns[feature, np.uint32(lanes.sorted_keys[position])]
    above = lanes.columns[feature, np.uint32(lanes.sorted_keys[following])]
    if above > below + MIN_SPLIT_GAP:
        threshold = lanes.thresholds[number, lane] = threshold_between(below, above)
        lanes.features[number, lane] = feature
        nearest = np.float32(threshold)
        lower = np.nextafter(nearest, below)
        lanes.last_left[number, lane] = nearest if nearest <= threshold else lower


@subroutine
def _send_to_children(lanes: Lanes, level: int) -> None:
    """Move each row that is in a node of this level to a child, if the node's split is certain."""
    no_feature, one = fill(np.int32(NO_HINT)), fill(np.int32(1))
    for row in range(len(lanes.places)):
        place, features, last_left = load(lanes.places, row), no_feature, fill(np.float32(0))
        for number in range(1 << level, 2 << level):
            is_here = place == fill(np.int32(number))
            features = where(is_here, load(lanes.features, number), features)
            last_left = where(is_here, load(lanes.last_left, number), last_left)
        value = last_left
        for feature in range(len(lanes.columns)):
            is_split_by = features == fill(np.int32(feature))
            value = where(is_split_by, fill(lanes.columns[feature, row]), value)
        child = where(value > last_left, place + place + one, place + place)
        store(lanes.places, row, where(features == no_feature, place, child))


@subroutine
def _average_leaf(lanes: Lanes, number: int) -> None:
    """Write a leaf's mean target in each tree."""
    here, total, weight = fill(np.int32(number)), fill(np.int64(0)), fill(np.int32(0))
    for row in range(len(lanes.places)):
        is_here = load(lanes.places, row) == here
        total = where(is_here, total + load(lanes.targets, row), total)
        weight = where(is_here, weight + load(lanes.weights, row), weight)
    in_units = convert(total, np.float64) / convert(weight, np.float64)
    store(lanes.means, number, in_units / load(lanes.units, 0))


@inlined_subroutine
def take_tree(lanes: Lanes, lane: int, rows: Rows, places: Places, hints: Records) -> int:
    """Write a lane's `hints`, and each row's place and prediction. Return the set of open nodes.

    The predictions for the rows in those nodes are not yet valid.
    """
    open_nodes, depth = as_int(ROOT), lanes.depth
    if not depth:
        return open_nodes
    for number in range(1, 1 << depth):
        hints[number]["feature"] = lanes.features[number, lane]
        hints[number]["threshold"] = lanes.thresholds[number, lane]
        if hints[number]["feature"] != NO_HINT:
            open_nodes ^= 1 << number | 1 << 2 * number | 1 << 2 * number + 1
    shared_places = lanes.places[lanes.trees[lane]["first_row"] :]
    for row in range(len(rows.y)):
        place = places[row] = np.uint32(shared_places[row, np.uint64(lane)])
        rows.predictions[row] = lanes.means[place, np.uint64(lane)]
    for row in range(len(rows.y), len(rows.predictions)):
        number = 1
        while number < 1 << depth and not open_nodes >> number & 1:
            hint = hints[number]
            number = 2 * number + (rows.columns[hint["feature"], row] > hint["threshold"])
        places[row], rows.predictions[row] = number, lanes.means[number, lane]
    first_leaf = 1 << depth
    return open_nodes & ((1 << first_leaf) - 1)
