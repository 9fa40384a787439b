-- A row is a minute on a zone's wall clock, with its distance from UTC. Minutes that the clock skips have no row.
select minute, (epoch_us(minute) - epoch_us(timezone($zone, minute))) * 1000 as nanoseconds
from minutes
where timezone($zone, timezone($zone, minute)) = minute
