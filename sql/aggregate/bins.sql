-- The number of a score's bin. NumPy gets the same number from the score's bits, which is quicker.
-- Each doubling of a score's distance from 0 or 1, whichever is nearer, has `n` bins of equal width.

create macro doublings(distance) as floor(ln(distance) / 0.6931471805599453::double);

-- The bins from a distance of 1 to this one, counted up or down by the sign of `n`. Should `ln` round across a power
-- of 2, the two terms are off by the same amount in opposite directions.
create macro bins_along(distance, n) as
    n * (doublings(distance) - 1) + floor(n * distance / power(2::double, doublings(distance)));

create macro within(distance, lowest, highest) as
    least(greatest(distance, power(2::double, lowest)), power(2::double, highest));

-- 48 doublings lie below 0, 63 up to a half, 37 up to 1, and 32 above it. Exactly 0 and 1 have a bin each.
create macro score_bin(score, n) as (case
    when score > 0 and score <= 0.5::double then 112 * n + 2 + bins_along(greatest(score, power(2::double, -64)), n)
    when score > 0 and score < 1 then 110 * n + 2 + bins_along(greatest(1 - score, power(2::double, -38)), -n)
    when score < 0 then 32 * n + bins_along(within(-score, -16, 32), -n)
    when score = 0 then 48 * n + 1
    when score = 1 then 148 * n + 3
    else 148 * n + 4 + bins_along(within(score, 0, 32), n)
end)::integer;
