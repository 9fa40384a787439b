-- A row is a point of a series' ROC and precision-recall curves: the exact counts where score >= threshold.
create or replace macro curve_points(ranked) as table

with points as (
    select series, score_min as threshold, tp, fp, all_positive, all_negative
    from query_table(ranked)
    union all
    select distinct series, 'infinity'::double, 0, 0, all_positive, all_negative
    from query_table(ranked)
)

select
    series,
    threshold,
    tp,
    fp,
    greatest(all_positive - tp, 0) as fn,
    greatest(all_negative - fp, 0) as tn,
    safe_divide(tp, all_positive) as tpr,
    safe_divide(fp, all_negative) as fpr,
    safe_divide(tp, tp + fp) as precision
from points;
