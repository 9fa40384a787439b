"""Train three models on scikit-learn's digits (Alpaydin and Kaynak, UCI) and save their predictions.

pip install scikit-learn && python examples/digits/train.py && evalcore run examples/digits/digits.toml
"""

from pathlib import Path

import polars as pl
from sklearn.datasets import load_digits
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
from sklearn.naive_bayes import GaussianNB

MODELS = {
    "bayes": GaussianNB(),
    "logistic": LogisticRegression(max_iter=1000),
    "forest": RandomForestClassifier(random_state=0),
}

pixels, digits = load_digits(return_X_y=True)
predictions = pl.DataFrame({"digit": digits, "ink": pixels.sum(axis=1)}).with_columns(
    pl.Series(name, cross_val_predict(model, pixels / 16, digits, method="predict_proba"))
    for name, model in MODELS.items()
)
predictions.write_parquet(Path(__file__).parent / "data" / "predictions.parquet", mkdir=True)
