"""Fit, read and score a model of how diabetes progresses in a year.

The 442 patients are from Efron, Hastie, Johnstone and Tibshirani (2004), and ship with
scikit-learn.
"""

import numpy as np
from sklearn.datasets import load_diabetes
from sklearn.model_selection import KFold, cross_val_score

import mars

NAMES = "age,sex,bmi,blood_pressure,cholesterol,ldl,hdl,cholesterol_ratio,log_triglycerides,glucose"

measurements, y = load_diabetes(return_X_y=True, scaled=False)
X = np.rec.fromarrays(measurements.T, names=NAMES)  # a pandas or Polars frame works as well

model = mars.MARSRegressor(categorical_features=["sex"]).fit(X, y)
print(model.summary(), end="\n\n")
print(model.importances(), end="\n\n")

scores = cross_val_score(model, X, y, cv=KFold(10, shuffle=True, random_state=0))
print(f"Held-out R², mean of 10 folds: {scores.mean():.3f}")
low, high = model.predict_interval(X[:1], level=0.9)[0]
print(f"First patient: {model.predict(X[:1])[0]:.0f}, with a 90% interval of {low:.0f}-{high:.0f}")
