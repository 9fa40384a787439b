-- The row is the first key that the labels have more than once, if there is any.
with keys as not materialized (
    select high, low, {'file': file_index, 'row': file_row_number} as place
    from read_parquet($labels, hive_partitioning = false)
    where high is not null
),
repeated as (select high, low from keys group by all having count(*) > 1)
select min(place) as first, max(place) as last, count(*) as times
from keys
semi join repeated using (high, low)
group by high, low
order by first
limit 1
