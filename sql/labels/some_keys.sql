-- A row is an example of a key, for a message.
select replace(key, chr(31), ', ') as key
from read_parquet($files, hive_partitioning = false)
where key is not null
limit 3
