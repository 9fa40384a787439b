-- Text as an instant, or null. The tests spare most rows the slow search through $spellings.
select coalesce(
    try_cast(if(is_iso, written, null) as timestamptz),
    if(not is_iso and regexp_matches(written, '\d{4}$|^\d{4}-'), try_strptime(written, $spellings), null)
)
from times
