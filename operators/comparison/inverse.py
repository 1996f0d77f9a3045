"""Rank-one updates of a symmetric matrix's inverse, in O(d²)."""

from operators.compiled.arrays import FloatArray
from operators.compiled.kernel import kernel


@kernel
def set_identity(matrix: FloatArray) -> None:
    for row in range(len(matrix)):
        for column in range(len(matrix)):
            matrix[row, column] = row == column


@kernel(simd=True)
def multiply_matrix_vector(matrix: FloatArray, vector: FloatArray, product: FloatArray) -> float:
    """Write the product, and return the quadratic form."""
    quadratic_form = 0.0
    for row in range(len(vector)):
        total = 0.0
        for column in range(len(vector)):
            total += matrix[row, column] * vector[column]
        product[row] = total
        quadratic_form += total * vector[row]
    return quadratic_form


@kernel
def update_inverse(inverse: FloatArray, vector: FloatArray, weight: float, scale: float, scratch: FloatArray) -> bool:
    """Replace M⁻¹ with (scale·(M + weight·vvᵀ))⁻¹ by Sherman-Morrison. Return False if ill-conditioned."""
    quadratic_form = multiply_matrix_vector(inverse, vector, scratch)
    denominator = 1 + weight * quadratic_form
    if not (quadratic_form >= 0 and 1e-10 < denominator < 1e10):
        return False
    gain, inverse_scale = weight / denominator, 1 / scale
    for row in range(len(vector)):
        row_value = scratch[row]
        for column in range(len(vector)):
            inverse[row, column] = (inverse[row, column] - gain * (row_value * scratch[column])) * inverse_scale
    return True
