"""afstream's public Python API: online classifiers with River's and scikit-learn's methods.

>>> model = Logistic(eta=0.1)
>>> for amount in [5, 900, 8, 700, 6, 800]:
...     model.learn_one({"amount": amount}, "fraud" if amount > 100 else "fine")
>>> model.predict_one({"amount": 850})
'fraud'
"""

from operators.errors import UserError
from operators.estimators import LDA, MLP, QDA, Auto, Estimator, LambdaPerceptron, Logistic, load

__all__ = ["LDA", "MLP", "QDA", "Auto", "Estimator", "LambdaPerceptron", "Logistic", "UserError", "load"]
