"""Linear discriminant analysis with adaptive forgetting: QDA's Gaussians with a pooled covariance."""

from operators.classifiers import discriminant
from operators.classifiers.discriminant import Discriminant
from operators.classifiers.forgetting import MEMORY
from operators.classifiers.gaussian import compute_mahalanobis, invert_matrix, shrink_covariance
from operators.compiled.arrays import Float32Array, FloatArray, Record
from operators.compiled.kernel import blocks_kernel, kernel
from operators.compiled.pointers import take


@blocks_kernel
def get_blocks(state: FloatArray, options: Record, feature_count: int, class_count: int) -> tuple[Discriminant, int]:
    return discriminant.take_blocks(state, feature_count, class_count, feature_count)


@kernel
def predict_proba(
    state: FloatArray, options: Record, x: FloatArray, proba: FloatArray, context: Float32Array, scratch: FloatArray
) -> None:
    model = get_blocks(state, options, len(x), len(proba))[0]
    for k in range(len(proba)):
        proba[k] = -0.5 * compute_mahalanobis(model.pooled_precision, model.means[k], x, scratch)
    discriminant.compute_posterior(model, options, proba)


@kernel
def learn_label(
    state: FloatArray,
    options: Record,
    x: FloatArray,
    label: int,
    class_count: int,
    context: Float32Array,
    elapsed: float,
    scratch: FloatArray,
) -> None:
    model = get_blocks(state, options, len(x), class_count)[0]
    discriminant.update_model(model, options, x, label, elapsed, scratch)
    memory = 0.0
    for k in range(class_count):
        memory += model.factors[k, MEMORY]
    if discriminant.advance_refresh_counter(model.labels_since_pooling, memory, options, len(x)):
        _pool_covariances(model)
        shrink_covariance(model.pooled_precision, memory, options.shrinkage * len(x), model.pooled_precision)
        invert_matrix(model.pooled_precision, take(scratch, 0, len(x))[0])


@kernel(inline=True, entry_point=True)
def _pool_covariances(model: Discriminant) -> None:
    """Write the prior-weighted mean of the class covariances into `pooled_precision`, to be inverted."""
    for i in range(len(model.pooled_precision)):
        row = model.pooled_precision[i]
        for j in range(len(row)):
            row[j] = 0.0
        for k in range(len(model.covariances)):
            frequency, class_row = model.prior.frequencies[k], model.covariances[k, i]
            for j in range(len(row)):
                row[j] += frequency * class_row[j]


_SUMMARY = "Gaussian classes with one pooled covariance, and a self-tuning λ for each class and the prior"
CLASSIFIER = discriminant.create_classifier("lda", _SUMMARY, get_blocks, predict_proba, learn_label)
