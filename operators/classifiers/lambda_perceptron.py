"""The adaptive λ-perceptron of Pavlidis, Tasoulis, Adams and Hand (2011)."""

from operators.classifiers import linear

_SUMMARY = "A sigmoid perceptron on the squared error with a self-tuning λ: the paper's Algorithm 1"
CLASSIFIER = linear.create_classifier("lambda-perceptron", _SUMMARY, linear.LinearOptions, linear.SQUARED_ERROR)
