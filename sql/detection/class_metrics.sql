-- A row is one metric of one class in one view.
with cells as (
    select view, class, name from views cross join classes
),

true_boxes as (
    select view, actual as class, sum(count) as boxes, sum(count) filter (actual = predicted) as correct
    from confusion
    group by view, actual
),

detections as (
    select view, predicted as class, sum(count) as detections
    from confusion
    group by view, predicted
),

counts as (
    select view, class, name, coalesce(boxes, 0) as boxes, coalesce(correct, 0) as correct,
        coalesce(detections, 0) as detections
    from cells
    left join true_boxes using (view, class)
    left join detections using (view, class)
),

-- Class -1 is the micro average.
counts_and_totals as (
    from counts
    union all
    select view, -1, null, sum(boxes), sum(correct), sum(detections) from counts group by view
),

matrix_metrics as (
    select view, class, name, boxes as support, 'precision' as metric, safe_divide(correct, detections) as value,
        'no detection scores above `confidence`' as if_undefined
    from counts_and_totals
    union all
    select view, class, name, boxes, 'recall', safe_divide(correct, boxes), 'there are no true boxes'
    from counts_and_totals
    union all
    select view, class, name, boxes, 'f1', safe_divide(2 * correct, boxes + detections),
        'there are no true boxes, and no detection scores above `confidence`'
    from counts_and_totals
),

coco_metrics as (
    select
        view,
        class,
        name,
        if(needs_pixels, null, coalesce(support, 0)) as support,
        metric,
        if(needs_pixels, null, value) as value,
        case
            when needs_pixels then 'needs areas in pixels, but ' || $why_areas_are_unknown::varchar
            when size = 'all' then 'there are no true boxes'
            else 'there are no ' || size || ' true boxes'
        end as if_undefined
    from cells
    cross join (select *, size <> 'all' and $why_areas_are_unknown::varchar is not null as needs_pixels from figure_sizes)
    left join figures using (view, class, metric)
)

select view, class, name, metric, value, support::bigint as support, if(value is null, if_undefined, null) as reason
from (from matrix_metrics union all from coco_metrics)
