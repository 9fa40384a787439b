-- A row is a requested point of a series, with the best that these of its bins offer.
-- Only the origin, or a threshold at a bin with positives, can be best.
with candidates as (
    select series, score_min as threshold, tp, fp, fp_above, is_mixed, all_positive, all_negative
    from ranked
    where positives > 0
    union all
    select distinct series, 'infinity'::double, 0, 0, 0, false, all_positive, all_negative
    from ranked
),

merits as materialized (
    select
        series,
        request,
        threshold,
        tp,
        fp,
        merit(point, target, fp_cost, fn_cost, tp, fp, all_positive, all_negative) as merit,
        if(is_mixed, merit(point, target, fp_cost, fn_cost, tp, fp_above, all_positive, all_negative), null) as reach
    from candidates, requests
    where coalesce(reach, merit) is not null or threshold = 'infinity'
),

highest as (
    select series, request, max(merit) as merit, max(reach) as reach
    from merits
    group by series, request
),

-- Among equally good thresholds, the highest is chosen.
best as (
    select series, request, max(threshold) as threshold, min(tp) as tp, min(fp) as fp
    from merits
    semi join highest using (series, request, merit)
    group by series, request
),

-- The area under the ROC curve up to a false positive rate.
areas as (
    select series, request, sum(width * (tpr - positive_share) + slope_area) as area, sum(area_error) as area_error
    from (
        select
            *,
            least(fpr, target) - (fpr - negative_share) as width,
            positive_share * width * width / (2 * negative_share) as slope_area,
            if(is_mixed, positive_share * width - slope_area, 0) as area_error
        from ranked, (from requests where point = 'partial_auc')
        where negatives > 0 and fpr - negative_share < target
    )
    group by series, request
)

from highest
left join best using (series, request)
left join areas using (series, request)
