-- A row is a ranked bin of one class, over all the slices and periods in a selection of rows from `tallies`.
create or replace macro selected_bins(selection) as table

with checked as (
    select case
        when count(distinct (evaluation, run_id, model)) > 1
            then error('The selection mixes models or evaluations. Filter on one model of one evaluation.')
        when count(distinct slice_by) > 1
            then error('The selection counts rows twice, under different slicings. Filter on one slice_by.')
        when count(distinct period is null) > 1
            then error('The selection counts rows twice, by period and for all time. Filter on period.')
        when count(distinct (period, slice, class, score_min)) < count(*)
            then error('The selection holds the same tally row twice. Remove the join or union that repeats it.')
        else true
    end as is_sound
    from query_table(selection)
),

ranges as (
    select class as series, score_min, max(score_max) as score_max, sum(columns('^(positive|negative)(s|_weight.*)$'))
    from query_table(selection)
    group by class, score_min
),

-- A small slice has wider bins than a large one. Ranges that overlap become one bin, which single scores never do.
binned_series as (select distinct series from ranges where score_min < score_max),

marked_ranges as (
    select *, coalesce(score_min > max(score_max) over lower_ranges, true) as starts_bin
    from ranges
    semi join binned_series using (series)
    window lower_ranges as (partition by series order by score_min rows between unbounded preceding and 1 preceding)
),

merged_selection as (
    select series, min(score_min) as score_min, max(score_max) as score_max, sum(columns('^(positive|negative)'))
    from (select *, sum(starts_bin::int) over (partition by series order by score_min) as bin from marked_ranges)
    group by series, bin
    union all
    from ranges anti join binned_series using (series)
),

running_selection as (
    from running_totals('merged_selection')
)

from ranked_bins('running_selection')
where (select is_sound from checked);
