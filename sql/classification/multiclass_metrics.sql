-- A row is a metric of a multiclass view that is no plain average over its classes.
with sums as (
    select
        view,
        -- A pair of classes weighs as much as both together. Summed over a class's pairs, its own half of that weight
        -- goes with its one-vs-one AUC, and the other classes' half with its AUC against the rest.
        count(roc_auc_ovo) - 1 as others,
        2 * others * sum(tp + fn) as pair_weight,
        (others * sum((tp + fn) * roc_auc_ovo) + sum((tn + fp) * roc_auc)) / pair_weight as ovo,
        (others * sum((tp + fn) * roc_auc_ovo_bound) + sum((tn + fp) * roc_auc_bound)) / pair_weight as ovo_bound,
        sum(own_class_log_loss) as whole_log_loss,
        sum(log_loss_bound) as whole_log_loss_bound,
        -- As in scikit-learn, the Brier score of two classes is halved, to agree with the binary one.
        sum(brier) / if(count(*) = 2, 2, 1) as whole_brier,
        sum(brier_bound) as whole_brier_bound
    from class_counts
    left join series using (view, class)
    group by view
),

losses as (
    select view, 'log_loss' as metric, whole_log_loss as value, whole_log_loss_bound as error_bound from sums
    union all
    select view, 'brier', whole_brier, whole_brier_bound from sums
)

select view, 'roc_auc_ovo' as metric, 'weighted' as average, ovo as value, ovo_bound as error_bound, reason
from sums
join (select view, reason from averages where metric = 'roc_auc_ovo') using (view)
union all by name
select
    losses.* replace (if(count is null, value, null) as value),
    'the scores do not sum to 1 in ' || count || if(count = 1, ' row', ' rows') as reason
from losses
left join unnormalized using (view)
