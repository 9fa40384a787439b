-- How far a threshold's counts are within an operating point's constraint. They meet it from 0 up.
create or replace macro slack(point, target, tp, fp, all_positive, all_negative) as
    case point
        when 'fpr' then target - fp / all_negative
        when 'precision' then if(tp > 0, tp / (tp + fp), -1) - target
        when 'recall' then if(tp > 0, tp / all_positive, -1) - target
        when 'flag_rate' then target - (tp + fp) / (all_positive + all_negative)
        when 'top' then target - (tp + fp)
        else 0
    end;

-- What an operating point seeks to make largest. Each rises with tp and falls with fp, so no threshold inside a bin can
-- beat that bin's tp with the fp above it.
create or replace macro merit(point, fp_cost, fn_cost, tp, fp, all_positive, all_negative) as
    case when all_positive > 0 and all_negative > 0 then
        case
            when point in ('fpr', 'precision', 'flag_rate', 'top') then tp / all_positive
            when point = 'recall' then tp / nullif(tp + fp, 0)
            when point = 'f1' then 2 * tp / (tp + fp + all_positive)
            when point = 'youden' then (tp * all_negative - fp * all_positive) / (all_positive * all_negative)
            when point = 'cost' then -(fp_cost * fp + fn_cost * (all_positive - tp)) / (all_positive + all_negative)
        end
    end;

-- Of equally good thresholds, a point takes the one where this is largest: the highest, unless it has a budget to use up.
create or replace macro preference(point, threshold) as if(point in ('flag_rate', 'top'), -threshold, threshold);
