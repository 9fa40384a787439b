-- A row is a series, with its AUC.
select series, roc_auc from ranking_metrics('ranked')
