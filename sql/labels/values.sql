-- A row is a label to store, in the order of the predictions. One that equals `missing` need not be, as a rule.
select
    file,
    row,
    columns('^(value|column_)'),
    -- The outer hash mixes row and values well enough that two rows cannot swap their labels unnoticed.
    hash(hash(row, *columns('^(value|column_)'))) as hash
from matches
where row is not null and list_contains($due::int[], file) and ($stores_all or value is distinct from $missing::text)
order by file, row, hash
