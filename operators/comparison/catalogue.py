"""Every comparison method, by the name that `--model` takes."""

from operators.classifiers.contract import Classifier
from operators.comparison.baselines import BASELINES
from operators.comparison.budget import BUDGET_PERCEPTRONS
from operators.comparison.forgetron import FORGETRON
from operators.comparison.oldc import OLDC
from operators.comparison.passive_aggressive import PASSIVE_AGGRESSIVE
from operators.comparison.perceptron import PERCEPTRONS
from operators.comparison.smd import SMD
from operators.comparison.window import WINDOW
from operators.comparison.winnow import WINNOW

_LEARNERS = WINDOW, *PERCEPTRONS, *PASSIVE_AGGRESSIVE, *BUDGET_PERCEPTRONS, FORGETRON, WINNOW, OLDC, SMD
COMPARISON_METHODS: dict[str, Classifier] = {classifier.name: classifier for classifier in (*_LEARNERS, *BASELINES)}
