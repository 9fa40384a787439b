-- A row is a class, with its ranking metrics over the selection.
create or replace macro tally_auc(selection) as table
with selected as (from selected_bins(selection)), measured as (from ranking_metrics('selected'))
select
    series as class,
    roc_auc,
    roc_auc_bound as error_bound,
    standard_error,
    average_precision,
    average_precision_bound,
    positive_rows as positives,
    negative_rows as negatives
from with_standard_error('measured')
order by class;

-- A row is a point of a class's ROC and precision-recall curves over the selection.
create or replace macro tally_roc(selection) as table
with selected as (from selected_bins(selection))
select series as class, * exclude (series)
from curve_points('selected')
order by class, threshold desc;

-- A row is a class, with its exact counts where score >= threshold. That is the requested threshold,
-- unless it falls inside a bin: then it is that bin's lowest score.
create or replace macro tally_confusion(selection, requested) as table
select
    series as class,
    requested::double as requested_threshold,
    least(requested::double, min(score_min) filter (score_max >= requested)) as threshold,
    threshold = requested_threshold as is_as_requested,
    coalesce(sum(positive_weight) filter (score_max >= requested), 0) as tp,
    coalesce(sum(negative_weight) filter (score_max >= requested), 0) as fp,
    coalesce(sum(positive_weight) filter (score_max < requested), 0) as fn,
    coalesce(sum(negative_weight) filter (score_max < requested), 0) as tn
from selected_bins(selection)
group by series
order by class;
