-- A row is a bin that may hide a better threshold than the one found, with the number of parts to split it into.
with hopeful as (
    select
        ranked.*,
        merit(requests.point, requests.target, fp_cost, fn_cost, ranked.tp, fp_above, all_positive, all_negative) as reach,
        found.merit as best,
        found.threshold
    from ranked
    join found using (series)
    join requests using (request)
    where is_mixed
),

wide_areas as (
    select *, sum(doubt) over (partition by series, request) / (10 * $tolerance) as times_allowed
    from partial_auc_terms('ranked', 'requests')
    where is_mixed
)

-- A bin of few rows is split into its scores at once, which spares a further pass.
select score_min, score_max, if(positives + negatives < 30000, 1e19, 2048)::double as parts, 'infinity'::double as excess
from hopeful
where reach > best
    or (reach is not null and best is null)
    or (reach = best and score_min >= threshold and positives > 0 and negatives > 0)
union all
select score_min, score_max, 4 * times_allowed, 'infinity'::double
from wide_areas
where times_allowed > 1 and doubt > 0
