-- A row is a key at the end of a rolling window, with its counts summed over the window's periods.
-- The input has each key's counts by period number, and a row of zeros wherever a window ends.
select key, number, sum(columns('^(count|weight)')) over the_window
from counts_by_period
window the_window as (partition by key order by number range between $length - 1 preceding and current row)
qualify is_end
