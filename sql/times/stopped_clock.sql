-- These take the place of DuckDB's own functions, so that `where` and `derive` see `as_of` as now.
create temp macro now() as getvariable('as_of');
create temp macro get_current_timestamp() as now();
create temp macro transaction_timestamp() as now();
create temp macro "current_date"() as now()::date;
create temp macro today() as now()::date;
create temp macro current_localtimestamp() as now()::timestamp;
create temp macro current_localtime() as now()::timestamp::time;
create temp macro get_current_time() as now()::timetz;
create temp macro age(moment) as system.main.age(today()::timestamp, moment::timestamp),
    (later, earlier) as system.main.age(later, earlier);
