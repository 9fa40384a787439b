-- A row is a file of predictions, with the files that label it and a digest that changes when any of its labels does.
select
    file,
    list(distinct label_file) as label_files,
    -- The outer hash mixes row and value well enough that two rows cannot swap their labels unnoticed.
    coalesce(bit_xor(hash(hash(row, value))) filter (is_stored), 0::ubigint) as digest
from matches
group by file
