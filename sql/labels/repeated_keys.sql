-- A row is a key that the label table has more than once.
select key, count(*) as times, count(*) over () as keys
from read_parquet($labels, hive_partitioning = false)
where key is not null
group by key
having times > 1
order by key
limit 1
