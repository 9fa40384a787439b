-- A row is a piece of the input, with a digest that changes when any of its labels does.
select
    piece,
    count(*) as rows,
    bool_or(is_matched) as has_matches,
    (sum(md5_number_lower(key || chr(31) || value)) % 9223372036854775783)::bigint as digest
from read_parquet($joined, hive_partitioning = false)
group by piece
