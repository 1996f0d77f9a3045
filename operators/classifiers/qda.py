"""Quadratic discriminant analysis with adaptive forgetting (Adams et al., 2010)."""

from operators.classifiers import discriminant
from operators.classifiers.discriminant import Discriminant
from operators.classifiers.gaussian import compute_mahalanobis
from operators.compiled.arrays import Float32Array, FloatArray, Record
from operators.compiled.kernel import blocks_kernel, kernel


@blocks_kernel
def get_blocks(state: FloatArray, options: Record, feature_count: int, class_count: int) -> tuple[Discriminant, int]:
    return discriminant.take_blocks(state, feature_count, class_count, 0)


@kernel
def predict_proba(
    state: FloatArray, options: Record, x: FloatArray, proba: FloatArray, context: Float32Array, scratch: FloatArray
) -> None:
    model = get_blocks(state, options, len(x), len(proba))[0]
    for k in range(len(proba)):
        distance = compute_mahalanobis(model.precisions[k], model.means[k], x, scratch)
        proba[k] = -0.5 * (model.log_determinants[k] + distance)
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


_SUMMARY = "A Gaussian for each class, with a self-tuning λ for each and one for the prior"
CLASSIFIER = discriminant.create_classifier("qda", _SUMMARY, get_blocks, predict_proba, learn_label)
