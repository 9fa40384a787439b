-- A row is a class that has metrics of its own: the positive class, or else every class and class -1, which pools
-- them for the micro average.
from class_counts
where $positive is null or class = $positive
union all by name
select view, -1 as class, sum(columns('^(rows|tp|fp|fn|tn)$')), any_value(all_rows) as all_rows
from class_counts
where $positive is null
group by view
