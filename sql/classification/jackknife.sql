-- A row is a model's series, with the standard error of its AUC minus the baseline's.
-- The input has each AUC with one bucket of the rows left out.
select
    own.model,
    series,
    sqrt(($buckets - 1) * var_pop(own.roc_auc - theirs.roc_auc)) as standard_error,
    ($buckets - 1)::integer as degrees_of_freedom
from replicates as own
join replicates as theirs using (series, bucket)
where own.model <> $baseline and theirs.model = $baseline
group by own.model, series
having count(own.roc_auc - theirs.roc_auc) = $buckets
