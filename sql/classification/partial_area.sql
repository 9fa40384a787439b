-- A row is a series, with what these of its bins add to the area under the ROC curve up to a false positive rate.
with clipped as (
    select
        *,
        least(fpr, $target) - (fpr - negative_share) as width,
        positive_share * width * width / (2 * negative_share) as slope_area
    from ranked
    where negatives > 0 and fpr - negative_share < $target
)

select
    series,
    $request::integer as request,
    sum(width * (tpr - positive_share) + slope_area) as area,
    sum(if(is_mixed, positive_share * width - slope_area, 0)) as area_error
from clipped
group by series
