"""The class prior with forgetting: a multinomial with its own self-tuning λ."""

from typing import NamedTuple

from operators.classifiers.forgetting import FACTOR_SIZE, MEMORY
from operators.classifiers.gaussian import update_memory
from operators.classifiers.numerics import flush_to_zero
from operators.compiled.arrays import FloatArray
from operators.compiled.kernel import blocks_kernel, kernel
from operators.compiled.pointers import take


class Prior(NamedTuple):
    """Each gradient is with respect to λ."""

    factor: FloatArray
    memory_gradient: FloatArray
    time_since_decay: FloatArray
    frequencies: FloatArray
    frequency_gradients: FloatArray


@blocks_kernel
def take_prior(state: FloatArray, offset: int, class_count: int) -> tuple[Prior, int]:
    factor, end = take(state, offset, FACTOR_SIZE)
    memory_gradient, end = take(state, end, 1)
    time_since_decay, end = take(state, end, 1)
    frequencies, end = take(state, end, class_count)
    frequency_gradients, end = take(state, end, class_count)
    return Prior(factor, memory_gradient, time_since_decay, frequencies, frequency_gradients), end


@kernel(inline=True, entry_point=True)
def get_prior_probability(prior: Prior, label: int, pseudocount: float) -> float:
    memory = prior.factor[MEMORY]
    return (memory * prior.frequencies[label] + pseudocount) / (memory + pseudocount * len(prior.frequencies))


@kernel(inline=True, entry_point=True)
def compute_prior_gradient(prior: Prior, label: int, pseudocount: float) -> float:
    """Return the derivative of −log `get_prior_probability` with respect to λ."""
    memory, memory_gradient = prior.factor[MEMORY], prior.memory_gradient[0]
    count_gradient = memory_gradient * prior.frequencies[label] + memory * prior.frequency_gradients[label]
    total_term = memory_gradient / (memory + pseudocount * len(prior.frequencies))
    return total_term - count_gradient / (memory * prior.frequencies[label] + pseudocount)


@kernel(inline=True, entry_point=True)
def update_prior(prior: Prior, label: int, decay: float, decay_gradient: float) -> None:
    weight, weight_gradient = update_memory(prior.factor, prior.memory_gradient, decay, decay_gradient)
    frequencies, gradients = prior.frequencies, prior.frequency_gradients
    for k in range(len(frequencies)):
        deviation = (k == label) - frequencies[k]
        gradients[k] = flush_to_zero((1.0 - weight) * gradients[k] + weight_gradient * deviation)
        frequencies[k] = flush_to_zero(frequencies[k] + weight * deviation)
