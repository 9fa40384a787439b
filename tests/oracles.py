"""Exact answers from scikit-learn, and from plain loops where it has none. None means undefined."""

import warnings
from itertools import permutations

import numpy as np
from sklearn import metrics as sk


def score_metrics(y, s, w=None):
    w = np.ones(len(y)) if w is None else w
    s = s.astype(np.float64)
    found = dict.fromkeys(["roc_auc", "ks", "average_precision", "log_loss", "brier", "ece"])
    found |= dict.fromkeys(["adaptive_ece", "calibration_ratio", "normalized_entropy"])
    if y.any():
        found["average_precision"] = sk.average_precision_score(y, s, sample_weight=w)
    if y.any() and not y.all():
        fpr, tpr, _ = sk.roc_curve(y, s, sample_weight=w, drop_intermediate=False)
        found |= {"roc_auc": sk.auc(np.maximum.accumulate(fpr), tpr), "ks": np.abs(tpr - fpr).max()}
    if s.min() >= 0 and s.max() <= 1:
        tenth = np.searchsorted(np.linspace(0, 1, 11)[1:-1], s)
        found |= {
            "log_loss": sk.log_loss(y, s, sample_weight=w, labels=[False, True]),
            "brier": sk.brier_score_loss(y, s, sample_weight=w, pos_label=True),
            "ece": np.abs(np.bincount(tenth, w * (y - s))).sum() / w.sum(),
            "adaptive_ece": np.abs(np.bincount(deciles(s, w), w * (y - s))).sum() / w.sum(),
            "calibration_ratio": (w @ s) / (w @ y) if y.any() else None,
        }
        if y.any() and not y.all():
            always_the_base_rate = np.full(len(y), np.average(y, weights=w))
            found["normalized_entropy"] = found["log_loss"] / sk.log_loss(y, always_the_base_rate, sample_weight=w)
    return found


def deciles(s, w):
    """From 1 for the highest scores. Without weights, these are the bins of `calibration_curve`."""
    _, tie = np.unique(s, return_inverse=True)
    below = np.append(0, np.bincount(tie, w).cumsum())[tie]
    return 10 - np.searchsorted(np.arange(1, 10) / 10 * (w.sum() - w.mean()) + 5e-12 * w.sum(), below)


def rate_metrics(y, predicted, w):
    options = {"sample_weight": w, "zero_division": np.nan}
    found = {
        "precision": sk.precision_score(y, predicted, **options),
        "recall": sk.recall_score(y, predicted, **options),
        "specificity": sk.recall_score(~y, ~predicted, **options),
        "f1": sk.f1_score(y, predicted, **options),
        "npv": sk.precision_score(~y, ~predicted, **options),
        "jaccard": sk.jaccard_score(y, predicted, sample_weight=w) if (y | predicted).any() else np.nan,
        "base_rate": np.average(y, weights=w),
        "lr_positive": np.nan,
        "lr_negative": np.nan,
    }
    if y.any() and not y.all():
        with warnings.catch_warnings(action="ignore"):
            found["lr_positive"], found["lr_negative"] = sk.class_likelihood_ratios(y, predicted, sample_weight=w)
    return {name: None if np.isnan(value) else value for name, value in found.items()}


def matrix_metrics(y, predicted, w):
    varied = len(set(y)) > 1 and len(set(predicted)) > 1
    with warnings.catch_warnings(action="ignore"):
        return {
            "accuracy": sk.accuracy_score(y, predicted, sample_weight=w),
            "balanced_accuracy": sk.balanced_accuracy_score(y, predicted, sample_weight=w),
            "mcc": sk.matthews_corrcoef(y, predicted, sample_weight=w) if varied else None,
            "kappa": sk.cohen_kappa_score(y, predicted, sample_weight=w) if len({*y, *predicted}) > 1 else None,
        }


def binary_metrics(y, s, w):
    found = score_metrics(y, s, w) | rate_metrics(y, s >= 0.5, w) | matrix_metrics(y, s >= 0.5, w)
    return found | {"roc_auc_ovo": found["roc_auc"]}


def multiclass_metrics(y, scores, w):
    """By (metric, class, average)."""
    classes = range(scores.shape[1])
    predicted = scores.argmax(axis=1)
    support = np.bincount(y, w, len(classes))
    per_class = [score_metrics(y == c, scores[:, c], w) | rate_metrics(y == c, predicted == c, w) for c in classes]
    found = {(name, None, None): value for name, value in matrix_metrics(y, predicted, w).items()}
    for name in per_class[0]:
        defined = [c for c in classes if per_class[c][name] is not None]
        values = [per_class[c][name] for c in defined]
        found |= {(name, str(c), None): per_class[c][name] for c in classes}
        found[name, None, "macro"] = np.mean(values) if defined else None
        found[name, None, "weighted"] = np.average(values, weights=support[defined]) if support[defined].sum() else None

    one_hot = np.eye(len(classes), dtype=bool)
    pooled_y, pooled_w = one_hot[y].ravel(), np.repeat(w, len(classes))
    micro = score_metrics(pooled_y, scores.ravel(), pooled_w) | rate_metrics(
        pooled_y, one_hot[predicted].ravel(), pooled_w
    )
    found |= {(name, None, "micro"): value for name, value in micro.items()}
    with warnings.catch_warnings(action="ignore"):
        found["log_loss", None, None] = sk.log_loss(y, scores, sample_weight=w, labels=list(classes))
        found["brier", None, None] = sk.brier_score_loss(y, scores, sample_weight=w, labels=list(classes))

    pairs = {}
    for a, b in permutations(np.unique(y), 2):
        rows = (y == a) | (y == b)
        pairs[a, b] = sk.roc_auc_score(y[rows] == a, scores[rows, a], sample_weight=w[rows])
    for c in classes:
        own = [auc for (a, _), auc in pairs.items() if a == c]
        found["roc_auc_ovo", str(c), None] = np.mean(own) if own else None
    for average, weights in (("macro", None), ("weighted", [support[a] + support[b] for a, b in pairs])):
        found["roc_auc_ovo", None, average] = np.average(list(pairs.values()), weights=weights) if pairs else None
    return found


def delong(y, scores, w=None):
    """The AUC of `scores`, or of the first minus the second, and its variance, from every pair of rows."""
    w = np.ones(len(y)) if w is None else w
    wins = [np.sign(s[y][:, None] - s[~y][None, :]) / 2 + 0.5 for s in scores]
    wins = wins[0] - wins[1] if len(wins) == 2 else wins[0]
    positive, negative = w[y] / w[y].sum(), w[~y] / w[~y].sum()
    auc = positive @ wins @ negative
    sides = ((positive, wins @ negative), (negative, positive @ wins))
    return auc, sum((share**2 * (placed - auc) ** 2).sum() * len(share) / (len(share) - 1) for share, placed in sides)
