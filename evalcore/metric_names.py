"""The metrics, in the order in which tables list them."""

NEEDS_THRESHOLD = ("accuracy", "balanced_accuracy", "precision", "recall", "specificity", "f1", "mcc", "kappa")
NEEDS_RANKING = ("roc_auc", "roc_auc_ovo", "average_precision", "ks")
NEEDS_PROBABILITIES = ("log_loss", "brier", "ece")
OF_THE_WHOLE_MATRIX = ("accuracy", "balanced_accuracy", "mcc", "kappa")
CLASSIFICATION_METRICS = (*NEEDS_THRESHOLD, *NEEDS_RANKING, *NEEDS_PROBABILITIES)
COCO_METRICS = (
    *("ap", "ap_50", "ap_75", "ap_small", "ap_medium", "ap_large"),
    *("ar_1", "ar_10", "ar_100", "ar_small", "ar_medium", "ar_large"),
)
DETECTION_METRICS = (*COCO_METRICS, "precision", "recall", "f1")
