-- A row is one metric of one class in one view. Its weight is the number of true boxes behind it.
with wording (metric, if_undefined) as (
    values
        ('precision', 'no detection scores above `confidence`'),
        ('recall', 'there are no true boxes'),
        ('f1', 'there are no true boxes, and no detection scores above `confidence`')
),

matrix_metrics as (
    select view, class, metric, value, tp + fn as weight, if_undefined
    from rates
    join wording using (metric)
    join counts using (view, class)
),

coco_metrics as (
    select
        view,
        class,
        metric,
        if(needs_pixels, null, value) as value,
        if(needs_pixels, null, coalesce(support, 0)) as weight,
        case
            when needs_pixels then 'needs areas in pixels, but ' || $why_areas_are_unknown::varchar
            when size = 'all' then 'there are no true boxes'
            else 'there are no ' || size || ' true boxes'
        end as if_undefined
    from views
    cross join classes
    cross join (select *, size <> 'all' and $why_areas_are_unknown::varchar is not null as needs_pixels from figure_sizes)
    left join figures using (view, class, metric)
)

select view, class, metric, value, 0::double as error_bound, weight, if(value is null, if_undefined, null) as reason
from (from matrix_metrics union all from coco_metrics)
