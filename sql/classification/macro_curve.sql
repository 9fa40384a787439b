-- A row is a point of a view's macro ROC curve: the classes' mean TPR at one of their FPRs.
-- Where any class's curve rises vertically there are two points, so the area is the macro AUC.
with steps as (
    select view, class, fpr, min(tpr) as tpr_arriving, max(tpr) as tpr_leaving
    from class_curves
    where tpr is not null and fpr is not null
    group by view, class, fpr
),

stretches as (
    select
        *,
        (lead(tpr_arriving) over onwards - tpr_leaving) / (lead(fpr) over onwards - fpr) as slope
    from steps
    window onwards as (partition by view, class order by fpr)
),

all_fprs as (
    select view, fpr, count(*) over (partition by view) as fprs
    from (select distinct view, fpr from steps)
),

-- A long union is thinned, least near 0, where ROC curves are steep.
grid as (
    select view, max(fpr) as fpr
    from all_fprs
    group by view, if(fprs <= $longest_whole, fpr, ceil(4 * $resolution * sqrt(fpr)))
),

wanted as (
    from grid
    join (select distinct view, class from steps) using (view)
),

means as (
    select
        wanted.view,
        wanted.fpr,
        avg(if(wanted.fpr = stretches.fpr, tpr_arriving, tpr_leaving + slope * (wanted.fpr - stretches.fpr))) as lower,
        avg(tpr_leaving + coalesce(slope, 0) * (wanted.fpr - stretches.fpr)) as upper
    from wanted
    asof join stretches
        on wanted.view = stretches.view and wanted.class = stretches.class and wanted.fpr >= stretches.fpr
    group by wanted.view, wanted.fpr
)

select view, fpr, upper as tpr from means
union all
select view, fpr, lower as tpr from means where lower < upper - 1e-15
