-- A row is a prediction with the one label row that `keep` chooses. Among rows that are equal in `order`, a positive
-- label wins, then any other that says more than `missing`. What follows only keeps the choice free of the file split.
select * exclude (rest)
from (select *, row(*columns('^(value|column_)')) as rest from matches)
where row is not null and list_contains($due::int[], file)
qualify row_number() over (
    partition by file, row
    order by
        "order"::decimal(38, 9) * $direction::tinyint nulls last,
        list_contains($preferred::text[], value) desc nulls last,
        value is not distinct from $missing::text,
        rest
) = 1
