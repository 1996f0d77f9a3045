"""The default model: a stacking ensemble of online classifiers with different forms and memory lengths."""

from operators.classifiers.auto import ensemble
from operators.classifiers.contract import Classifier, Options


class AutoOptions(Options, frozen=True):
    """The ensemble has no hyperparameters."""


CLASSIFIER = Classifier(
    name="auto",
    summary="A calibrated stacking ensemble of online classifiers, with no hyperparameters",
    options=AutoOptions,
    blocks=ensemble.get_blocks,
    start=ensemble.initialize_state,
    predict=ensemble.predict_proba,
    learn=ensemble.learn_label,
    report=ensemble.write_report,
    work_size=ensemble.get_scratch_size,
    context_size=ensemble.get_context_size,
    part_names=ensemble.get_part_names,
    takes_raw_features=True,
    validate=ensemble.validate_blocks,
)
