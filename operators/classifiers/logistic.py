"""Logistic regression on the exponentially weighted log-likelihood (Adams et al., 2010)."""

from operators.classifiers import linear
from operators.classifiers.forgetting import Fraction, NonNegative, NonPositive, Rate, Rule


class LogisticOptions(linear.LinearOptions, frozen=True):
    eta: Rate = 0.03
    rule: Rule = "gradient"
    alpha: Fraction = 0.002
    upper_threshold: NonNegative = 0.0
    lower_threshold: NonPositive = 0.0


_SUMMARY = "Logistic regression on the forgetting log-likelihood, with a self-tuning λ"
CLASSIFIER = linear.create_classifier("logistic", _SUMMARY, LogisticOptions, linear.LOG_LOSS)
