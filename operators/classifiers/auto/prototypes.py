"""A bounded set of prototypes per class, under a distance with learnt feature weights.

An example that the prototypes already explain is merged into the nearest one. Any other replaces the
prototype that has been idle longest relative to its size. The set thus holds clusters and recent outliers.
All distances are squared.
"""

import math
from typing import NamedTuple

import numpy as np

from operators.classifiers.auto.float32 import LANE_COUNT, add_squared_distances, view_float32
from operators.compiled.arrays import Float32Array, FloatArray
from operators.compiled.kernel import blocks_kernel, kernel
from operators.compiled.pointers import take

DEFAULT_SLOTS, MAX_SLOTS = 48, 128
MAX_CENTROID_ELEMENTS = 1 << 16
MAX_CLUSTER_SIZE = 20.0
"""A merged example has a weight of at least the inverse of this."""
MARGIN_RATIO = 1.2
"""An example is explained if every other class is this many times further away."""
RADIUS_RATIO = 0.5
"""An example is also explained if its distance is below this fraction of `mean_distance`."""
RETENTION_PER_EXAMPLE = 0.5
"""Each merged example extends a prototype's allowed idle time by this many labels per slot."""
AGE_DISCOUNT = 0.02
FEATURE_WEIGHT_RATE = 0.02
MIN_DISTANCE, MAX_DISTANCE = 1e-3, 4.0
"""Per feature."""
EMPTY_SLOT_DISTANCE = 1e9


class Prototypes(NamedTuple):
    """float32 doubles both the number of slots and the SIMD throughput."""

    centroids: Float32Array
    """By class, feature and slot."""
    cluster_sizes: Float32Array
    """By class and slot: the number of merged examples. 0 marks an empty slot."""
    ages: Float32Array
    """By class and slot: the number of the class's labels since the slot was updated."""
    feature_weights: FloatArray
    mean_distance: FloatArray
    """The moving average of the distance to the nearest prototype."""


@blocks_kernel
def take_blocks(state: FloatArray, offset: int, feature_count: int, class_count: int) -> tuple[Prototypes, int]:
    slot_limit = min(MAX_SLOTS, MAX_CENTROID_ELEMENTS // max(feature_count * class_count, 1))
    slot_count = min(max(5 * feature_count, DEFAULT_SLOTS), slot_limit)
    pair_count = max(slot_count // LANE_COUNT, 1) * LANE_COUNT // 2
    centroids, end = take(state, offset, (class_count, feature_count, pair_count))
    sizes, end = take(state, end, (class_count, pair_count))
    ages, end = take(state, end, (class_count, pair_count))
    weights, end = take(state, end, feature_count)
    distance, end = take(state, end, 1)
    return Prototypes(view_float32(centroids), view_float32(sizes), view_float32(ages), weights, distance), end


def initialize_model(model: Prototypes) -> None:
    model.feature_weights[:] = model.mean_distance[:] = 1.0


@kernel(inline=True, simd=True)
def _find_nearest(model: Prototypes, k: int, x: FloatArray, distances: Float32Array) -> tuple[int, float]:
    """Write the distance to each slot of class `k`. Return the nearest slot, or -1, and its distance."""
    centroids, sizes = model.centroids[k], model.cluster_sizes[k]
    min_distance, empty_distance = np.float32(MIN_DISTANCE * (len(x) + 1)), np.float32(EMPTY_SLOT_DISTANCE)
    for slot in range(len(distances)):
        distances[slot] = min_distance if sizes[slot] > 0 else empty_distance
    for first_slot in range(0, len(distances), LANE_COUNT):
        add_squared_distances(distances, centroids, first_slot, x, model.feature_weights)
    # An integer minimum vectorises and an argmin does not, so each key has the slot in its low bits.
    min_key = 1 << 62
    for slot in range(len(distances)):
        # Converting NaN or a huge value, which a corrupt state can produce, to an integer is undefined.
        distance = distances[slot] if abs(distances[slot]) < empty_distance else empty_distance
        min_key = min(min_key, int(distance * np.float32(1 << 20)) * MAX_SLOTS + slot)
    nearest, max_distance = min_key % MAX_SLOTS, MAX_DISTANCE * (len(x) + 1)
    return (nearest, float(distances[nearest])) if distances[nearest] < max_distance else (-1, max_distance)


@kernel(inline=True, simd=True)
def compute_logits(
    model: Prototypes, x: FloatArray, nearest_logits: FloatArray, density_logits: FloatArray, scratch: FloatArray
) -> None:
    sizes, ages, bandwidth = model.cluster_sizes, model.ages, model.mean_distance[0]
    distances = view_float32(take(scratch, 0, sizes.shape[1] // 2)[0])
    one, inverse_bandwidth = np.float32(1.0), np.float32(1.0 / bandwidth)
    min_density = (bandwidth / (bandwidth + MAX_DISTANCE * (len(x) + 1))) ** 4.0
    for k in range(len(sizes)):
        nearest_logits[k] = -2.0 * math.log(_find_nearest(model, k, x, distances)[1])
        density = np.float32(0.0)
        for slot in range(len(distances)):
            falloff = one + distances[slot] * inverse_bandwidth
            falloff *= falloff
            density += sizes[k, slot] / (falloff * falloff * (one + np.float32(AGE_DISCOUNT) * ages[k, slot]))
        density_logits[k] = 0.5 * math.log(density + min_density)


@kernel(inline=True, simd=True)
def update_model(model: Prototypes, x: FloatArray, label: int, scratch: FloatArray) -> None:
    """As in Relief, the hit is the nearest prototype of class `label`, and the miss of any other class."""
    distances = view_float32(take(scratch, 0, model.ages.shape[1] // 2)[0])
    hit_slot = miss_slot = miss_class = -1
    hit_distance = miss_distance = MAX_DISTANCE * (len(x) + 1)
    for k in range(len(model.ages)):
        slot, distance = _find_nearest(model, k, x, distances)
        if k == label:
            hit_slot, hit_distance = slot, distance
        elif slot >= 0 and distance < miss_distance:
            miss_class, miss_slot, miss_distance = k, slot, distance
    mean_distance = model.mean_distance[0]
    model.mean_distance[0] += 0.02 * (min(hit_distance, miss_distance, 4.0 * mean_distance) - mean_distance)
    if hit_slot >= 0 and miss_slot >= 0:
        ambiguity = (hit_distance * miss_distance / (hit_distance**2.0 + miss_distance**2.0)) ** 2.0
        hit, miss = model.centroids[label, :, hit_slot], model.centroids[miss_class, :, miss_slot]
        _update_feature_weights(model.feature_weights, x, hit, hit_distance, miss, miss_distance, ambiguity)
    is_explained = hit_distance * MARGIN_RATIO < miss_distance or hit_distance < RADIUS_RATIO * mean_distance
    _insert_example(model, x, label, hit_slot if is_explained else -1)


@kernel(inline=True)
def _update_feature_weights(
    weights: FloatArray,
    x: FloatArray,
    hit: Float32Array,
    hit_distance: float,
    miss: Float32Array,
    miss_distance: float,
    ambiguity: float,
) -> None:
    """Relief (Kira and Rendell, 1992): raise a feature's weight if the miss differs more in it."""
    step, total = 4.0 * FEATURE_WEIGHT_RATE * ambiguity * math.sqrt(len(x)), 0.0
    for j in range(len(x)):
        weight = weights[j]
        gain = (miss[j] - x[j]) ** 2.0 / miss_distance - (hit[j] - x[j]) ** 2.0 / hit_distance
        weight *= 1.0 + min(max(step * gain * math.sqrt(weight), -0.5), 0.5)
        weights[j] = weight + 0.01 * FEATURE_WEIGHT_RATE * (1.0 - weight)
        total += weights[j]
    for j in range(len(x)):
        weights[j] *= len(x) / total


@kernel(inline=True)
def _insert_example(model: Prototypes, x: FloatArray, label: int, slot: int) -> None:
    """Merge `x` into `slot`. If `slot` is -1 or the class has an empty slot, start a new prototype."""
    centroids, sizes, ages = model.centroids[label], model.cluster_sizes[label], model.ages[label]
    if slot < 0 or sizes[len(sizes) - 1] == 0:
        slot, max_staleness = 0, -math.inf
        for index in range(len(sizes)):
            retention = RETENTION_PER_EXAMPLE * len(sizes) * sizes[index]
            staleness = ages[index] - retention if sizes[index] > 0 else math.inf
            if staleness > max_staleness:
                slot, max_staleness = index, staleness
        sizes[slot] = 0
    for index in range(len(ages)):
        ages[index] += np.float32(1.0)
    sizes[slot], ages[slot] = min(sizes[slot] + 1.0, MAX_CLUSTER_SIZE), 0
    weight = 1.0 / sizes[slot]
    for j in range(len(x)):
        centroids[j, slot] += weight * (x[j] - centroids[j, slot])
