-- The offset of $zone from UTC at the start of each of $years, and at each minute at which it changes in them.
-- Both columns are in microseconds. Only the days on which the offset changes are searched by the minute.
with years as (
    select make_timestamptz(year::bigint, 1, 1, 0, 0, 0, 'UTC') as start from unnest($years) as given(year)
),
days as (
    select unnest(range(start, start + interval 1 year, interval 1 day)) as day from years
),
minutes as (
    select unnest(generate_series(day + interval 1 minute, day + interval 1 day, interval 1 minute)) as minute
    from days
    where timezone($zone, day + interval 1 day) <> timezone($zone, day) + interval 1 day
),
changes as (
    select start as moment from years
    union
    select minute from minutes
    where timezone($zone, minute) <> timezone($zone, minute - interval 1 minute) + interval 1 minute
)
select epoch_us(moment) as since, epoch_us(timezone($zone, moment)) - epoch_us(moment) as utc_offset
from changes
order by since
