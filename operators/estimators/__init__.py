"""The classifiers as Python classes. The `afstream` package re-exports them."""

from operators.estimators.estimator import Estimator, load

__all__ = ["LDA", "MLP", "QDA", "Auto", "Estimator", "LambdaPerceptron", "Logistic", "load"]


class Auto(Estimator):
    """A stacking ensemble of forgetting classifiers that needs no tuning."""

    name = "auto"


class LambdaPerceptron(Estimator):
    """The paper's Algorithm 1: a sigmoid perceptron on the squared error."""

    name = "lambda-perceptron"


class Logistic(Estimator):
    """Logistic regression on the forgetting log-likelihood."""

    name = "logistic"


class LDA(Estimator):
    """Forgetting Gaussian classes with one pooled covariance."""

    name = "lda"


class QDA(Estimator):
    """A forgetting Gaussian for each class."""

    name = "qda"


class MLP(Estimator):
    """A network with one hidden layer."""

    name = "mlp"
