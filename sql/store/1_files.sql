-- The views and macros of an evalcore output folder. From that folder:  duckdb -init evalcore.sql
-- From elsewhere, first:  set variable evalcore_folder = 'path/to/it';
-- This session sees the runs that are published now. Saved in a database file, the views look anew in each query.

set variable evalcore_folder = coalesce(getvariable('evalcore_folder'), '.');

create or replace macro without_wildcards(path) as regexp_replace(path, '[\[*?]', '[\0]', 'g');
create or replace macro folder_of(file) as regexp_replace(replace(file, '\', '/'), '/[^/]*$', '');
create or replace macro name_of(path) as regexp_extract(path, '[^/\\]*$');
create or replace macro sibling(run, area, run_id) as regexp_replace(run, 'runs/[^/]*$', '') || area || '/' || run_id;

-- The files of this name in the folders bulk, drift, periods and runs. A folder that is not named by a run's id, such
-- as a copy, is no run's.
create or replace macro pattern(name) as
    without_wildcards(coalesce(getvariable('evalcore_folder'), published_at()))
    || '/*/[bdpr]*/????????T????????????Z-??????/' || name;

-- A backfill is part of the history, but never the latest run. A copy of an evaluation's folder adds no runs.
create or replace macro runs_now() as table
select min(folder_of(filename)) as run, run_id is not distinct from max(run_id) filter (not is_backfill) over own as is_latest
from (
    select filename, evaluation, run_id, coalesce(is_backfill, false) as is_backfill
    from (
        from read_parquet(pattern('runs.parquet'), filename = true, hive_partitioning = false, union_by_name = true)
        union all by name
        select null::boolean as is_backfill where false  -- which format version 1 lacks
    )
)
group by evaluation, run_id, is_backfill
window own as (partition by evaluation);

-- `scope` is 'latest' or 'all'. The variables hold a session's snapshot, and are null in any other session.
create or replace macro runs_in(scope) as table
select run, name_of(run) as run_id
from query(if(getvariable('evalcore_runs') is null, 'from runs_now()', $$select unnest(getvariable('evalcore_runs'), recursive := true)$$))
where is_latest or scope = 'all';

create or replace macro files_in(scope, name) as coalesce(
    list_transform(
        list_filter(getvariable('evalcore_files_' || scope), lambda file: ends_with(file, '/' || name || '.parquet')),
        lambda file: without_wildcards(file)
    ),
    [pattern(name || '.parquet')]
);

-- Some tables have gained columns since format version 1.
create or replace macro stored(scope, name) as table
select *, file_row_number as place
from read_parquet(
    files_in(scope, name),
    filename = true,
    hive_partitioning = false,
    union_by_name = name in ('metrics', 'operating_points', 'comparisons', 'gates', 'matches', 'runs')
);

-- A period's rows are stored once, by the run that computed them: `psi` in the folder drift, and the rest in periods.
-- Each run has a list for each of the two, which says where those of its periods are. Format version 1 has none.
create or replace macro listed(scope, area) as table
from query(if(
    len(files_in(scope, area)) > 0,
    format('select distinct run_id, computed_in, period from stored(''{}'', ''{}'')', scope, area),
    'select null::text as run_id, null::text as computed_in, null::timestamp as period where false'
));

-- A row is a folder that holds rows of a run: all those of its files, or those of one period.
create or replace macro parts(scope) as table
with chosen as materialized (from runs_in(scope))
select run_id, run as folder, null::timestamp as period from chosen
union all
select run_id, sibling(run, 'bulk', run_id), null from chosen
union all
select run_id, sibling(run, 'periods', computed_in), period from chosen join listed(scope, 'periods') using (run_id)
union all
select run_id, sibling(run, 'drift', computed_in), period from chosen join listed(scope, 'drift') using (run_id);

-- The runs are listed before the files, so that each has all of its own, however many are published meanwhile.
set variable evalcore_runs = (select list({run: run, is_latest: is_latest}) from runs_now());
set variable evalcore_files_all = (select list(replace(file, '\', '/') order by file) from glob(pattern('*.parquet')));

create or replace temp macro files_of(folders) as (
    select list(file order by file)
    from unnest(getvariable('evalcore_files_all')) as files (file)
    where folder_of(file) in (from query(folders))
);
-- First the latest runs' own files, among which are the lists that name all their other folders.
set variable evalcore_files_latest = files_of($$select run from runs_in('latest')$$);
set variable evalcore_files_latest = files_of($$select folder from parts('latest')$$);

-- Format version 1 has its tallies a bin to a row, and its curves by period apart.
set variable evalcore_files_version_1 = coalesce(
    files_of($$
        select folder_of(file) from unnest(getvariable('evalcore_files_latest')) as files (file)
        where name_of(file) = 'curves_by_period.parquet'
    $$),
    []
);
set variable evalcore_files_latest = list_filter(
    getvariable('evalcore_files_latest'),
    lambda file: name_of(file) != 'tallies.parquet' or file not in getvariable('evalcore_files_version_1')
);
