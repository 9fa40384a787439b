-- What an operating point seeks to make largest; null where its constraint is not met.
-- Each rises with tp and falls with fp, so no threshold inside a bin can beat that bin's tp with the fp above it.
create or replace macro merit(point, target, fp_cost, fn_cost, tp, fp, all_positive, all_negative) as
    case when all_positive > 0 and all_negative > 0 then
        case point
            when 'fpr' then case when fp / all_negative <= target then tp / all_positive end
            when 'precision' then case when tp > 0 and tp / (tp + fp) >= target then tp / all_positive end
            when 'f1' then 2 * tp / (tp + fp + all_positive)
            when 'youden' then (tp * all_negative - fp * all_positive) / (all_positive * all_negative)
            when 'cost' then -(fp_cost * fp + fn_cost * (all_positive - tp)) / (all_positive + all_negative)
        end
    end;
