"""A whole Llama-style layer in one call, forward and backward. `Network.run` is the reference.

Each matmul's weights flush the processor's cache, so a small operation between two matmuls costs
Python and torch several times what it would alone.
"""

import numpy as np
from numba import prange

from engine.kernels.attention import attend, attend_backward, exp2
from engine.kernels.jit import Array, parallel, serial
from engine.kernels.products import multiply
from engine.kernels.sums import dot

Packed = tuple[Array, Array, Array, Array]  # what `multiply` takes after its rows
# The four matrices, or their transposes, then the two norms' weights and their epsilon.
Weights = tuple[Packed, Packed, Packed, Packed, Array, Array, float]
Places = tuple[int, int, Array, Array, Array]  # what `attend` takes after its heads


@serial
def forward(
    weights: Weights,
    bias: Array,  # of `query_key_value`
    hidden: Array,
    cos_sin: Array,  # [tokens or none, 2, head_size], as in `Layer.rotary`
    offsets: Array,  # [tokens or none, width]
    exact_rows: Array,  # rows whose `query_key_value` output is replaced by `exact`
    exact: Array,
    places: Places,
) -> tuple[Array, Array, Array, Array]:
    """Return the new hidden states, and the three activations that `backward` needs."""
    query_key_value, attention_out, mlp_in, mlp_out, attention_norm, mlp_norm, epsilon = weights
    flat = multiply(_normed(hidden, attention_norm, epsilon), *query_key_value)
    for row in range(len(flat)):
        _add(flat[row], bias)
    for at in range(len(exact_rows)):
        _copy(flat[exact_rows[at]], exact[at])
    tokens = len(hidden)
    kv_heads, size = (places[2].shape[3], 2 * places[2].shape[5])
    heads = flat.reshape(tokens, -1, size)
    _rotate(heads, heads.shape[1] - kv_heads, cos_sin, 1)
    attended = attend(heads, *places).reshape(tokens, -1)
    _add(attended.reshape(-1)[: offsets.size], offsets.reshape(-1))
    middle = multiply(attended, *attention_out)
    _add(middle.reshape(-1), hidden.reshape(-1))
    gates = multiply(_normed(middle, mlp_norm, epsilon), *mlp_in)
    result = multiply(_gated(gates), *mlp_out)
    _add(result.reshape(-1), middle.reshape(-1))
    return result, heads, middle, gates


@serial
def backward(
    transposed: Weights,
    gradient: Array,
    hidden: Array,
    heads: Array,
    middle: Array,
    gates: Array,
    cos_sin: Array,
    places: Places,
    is_lowest: bool,
) -> tuple[Array, Array]:
    """Return the gradients of the input (meaningless if `is_lowest`) and of the offsets."""
    query_key_value, attention_out, mlp_in, mlp_out, attention_norm, mlp_norm, epsilon = transposed
    below = multiply(_gated_backward(gates, multiply(gradient, *mlp_out)), *mlp_in)
    _norm_backward(below, middle, mlp_norm, epsilon, gradient)
    of_offsets = multiply(below, *attention_out)
    if is_lowest:
        return below, of_offsets
    of_heads = attend_backward(heads, of_offsets.reshape(len(heads), -1, heads.shape[2]), *places)
    _rotate(of_heads, heads.shape[1] - places[2].shape[3], cos_sin, -1)
    result = multiply(of_heads.reshape(len(heads), -1), *query_key_value)
    _norm_backward(result, hidden, attention_norm, epsilon, below)
    return result, of_offsets


@serial
def _add(total: Array, more: Array) -> None:
    for at in range(len(total)):
        total[at] += more[at]


@serial
def _copy(target: Array, source: Array) -> None:
    for at in range(len(target)):
        target[at] = source[at]


@serial
def _inverse_rms(x: Array, epsilon: float) -> np.float32:
    return np.float32((dot(x, x) / len(x) + epsilon) ** -0.5)


@serial
def _normed(x: Array, weight: Array, epsilon: float) -> Array:
    result = np.empty_like(x)
    for row in range(len(x)):
        inverse = _inverse_rms(x[row], epsilon)
        for at in range(len(weight)):
            result[row, at] = x[row, at] * inverse * weight[at]
    return result


@serial
def _norm_backward(gradient: Array, x: Array, weight: Array, epsilon: float, past: Array) -> None:
    """Backpropagate `gradient` through an RMS norm in place, and add the residual's, `past`."""
    for row in range(len(x)):
        inverse = _inverse_rms(x[row], epsilon)
        for at in range(len(weight)):
            gradient[row, at] *= weight[at]
        along = dot(gradient[row], x[row]) * inverse * inverse / np.float32(len(weight))
        for at in range(len(weight)):
            own = inverse * (gradient[row, at] - x[row, at] * along)
            gradient[row, at] = own + past[row, at]


@serial
def _rotate(heads: Array, count: int, cos_sin: Array, direction: int) -> None:
    """Apply RoPE in place to the first `count` heads of each token. Direction -1 inverts it."""
    half = heads.shape[2] // 2
    for token in range(len(cos_sin)):
        cosines = cos_sin[token, 0, half:]
        sines = cos_sin[token, 1, half:]
        for head in range(count):
            first = heads[token, head, :half]
            second = heads[token, head, half:]
            for at in range(half):
                a = first[at]
                b = second[at]
                sine = sines[at] * np.float32(direction)
                first[at] = a * cosines[at] - b * sine
                second[at] = b * cosines[at] + a * sine


@serial
def _sigmoid(x: np.float32) -> np.float32:
    small = exp2(-abs(x) * np.float32(1 / np.log(2)))
    return (np.float32(1) if x > 0 else small) / (np.float32(1) + small)


@parallel
def _gated(x: Array) -> Array:
    size = x.shape[1] // 2
    result = np.empty((len(x), size), np.float32)
    for row in prange(len(x)):
        gates = x[row, :size]
        ups = x[row, size:]
        into = result[row]
        for at in range(size):
            into[at] = gates[at] * _sigmoid(gates[at]) * ups[at]
    return result


@serial
def _gated_backward(x: Array, gradient: Array) -> Array:
    result = np.empty_like(x)
    size = gradient.shape[1]
    for row in range(len(x)):
        gates = x[row]
        ups = x[row, size:]
        of_gates = result[row]
        of_ups = result[row, size:]
        for at in range(size):
            share = _sigmoid(gates[at])
            given = gradient[row, at]
            of_ups[at] = given * gates[at] * share
            of_gates[at] = given * ups[at] * (share + gates[at] * share * (np.float32(1) - share))
    return result
