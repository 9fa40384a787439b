-- A share of a whole, or null where that is empty. Sums of weights can overshoot by rounding, so the result is clamped.
create or replace macro safe_divide(part, whole) as
    case when part is not null and whole > 0 then least(greatest(part / whole, 0), 1) end;

-- The size of a plain random sample that would measure a weighted rate as precisely.
create or replace macro effective_size(hit, miss, hit_squares, miss_squares) as
    case
        when hit > 0 and miss > 0
            then (hit + miss) ^ 2 / (hit_squares * (miss / hit) + miss_squares * (hit / miss))
        else (hit + miss) ^ 2 / (hit_squares + miss_squares)
    end;

-- One end of Wilson's interval: the lower for a negative z, the upper for a positive one.
create or replace macro wilson_limit(rate, size, z) as
    safe_divide(rate + z ^ 2 / (2 * size) + z * sqrt(rate * (1 - rate) / size + (z / (2 * size)) ^ 2), 1 + z ^ 2 / size);

-- The reason that an average gives when it does not cover every class.
create or replace macro classes_left_out(names) as
    case when len(names) > 0 then
        'leaves out the classes where it is undefined: ' || array_to_string(names[:20], ', ')
        || if(len(names) > 20, ' and ' || (len(names) - 20) || ' more', '')
    end;
