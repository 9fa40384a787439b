"""Write scores.csv and scores.xlsx: three models' scores on two features of Fisher's irises.

Both have the two-row header that people make by hand, with each model merged above its classes.
"""

import csv
from pathlib import Path

import numpy as np
import xlsxwriter
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier

HERE = Path(__file__).parent
MODELS = {
    "M1": LogisticRegression(),
    "M2": KNeighborsClassifier(),
    "M3": DecisionTreeClassifier(max_depth=2, random_state=0),
}

features, truth = load_iris(return_X_y=True)
scores = np.hstack(
    [cross_val_predict(model, features[:, :2], truth, method="predict_proba") for model in MODELS.values()]
)
rows = [
    ["GT", *(cell for name in MODELS for cell in (name, "", ""))],
    ["", *["C1", "C2", "C3"] * len(MODELS)],
    *([label, *row] for label, row in zip(truth.tolist(), scores.round(4).tolist(), strict=True)),
]
with (HERE / "scores.csv").open("w", newline="") as file:
    csv.writer(file, lineterminator="\n").writerows(rows)
with xlsxwriter.Workbook(HERE / "scores.xlsx") as workbook:
    sheet = workbook.add_worksheet("Scores")
    for number, row in enumerate(rows):
        sheet.write_row(number, 0, row)
    sheet.merge_range(0, 0, 1, 0, "GT")
    for number, name in enumerate(MODELS):
        sheet.merge_range(0, 1 + 3 * number, 0, 3 + 3 * number, name)
