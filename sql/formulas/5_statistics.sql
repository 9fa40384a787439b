-- The chance that a standard normal exceeds z >= 0, to nine digits: a series near 0, Laplace's continued fraction beyond.
create or replace macro normal_tail(z) as
    case
        when z < 3 then 0.5 - exp(-z * z / 2) / sqrt(2 * pi()) * list_reduce(
            range(79, 1, -2)::double[], lambda rest, n: z + z * z * rest / n, z::double
        )
        else exp(-z * z / 2) / sqrt(2 * pi()) / list_reduce(
            range(40, 0, -1)::double[], lambda rest, n: z + n / rest, z::double
        )
    end;

-- The two-sided chance of a split at least as uneven as this one among the tosses of a fair coin.
create or replace macro sign_test(fewer, tosses) as
    least(1, 2 * list_sum(list_transform(
        range(fewer::bigint + 1),
        lambda k: exp(lgamma(tosses + 1) - lgamma(k + 1) - lgamma(tosses - k + 1) - tosses * ln(2))
    )));

-- The z within which a standard normal falls with this chance, by Newton's method.
create or replace macro normal_quantile(chance) as
    list_reduce(
        range(25)::double[],
        lambda x, _: x + (normal_tail(x) - (1 - chance) / 2) * sqrt(2 * pi()) * exp(x * x / 2),
        0::double
    );

-- The chance that Student's t exceeds t >= 0. This finite series holds for an odd number of degrees of freedom.
create or replace macro student_tail(t, degrees) as
    greatest(0.5 - (atan(t / sqrt(degrees)) + t * sqrt(degrees) / (degrees + t * t) * list_reduce(
        range((degrees - 3)::bigint, 0, -2)::double[],
        lambda rest, n: 1 + rest * n / (n + 1) * degrees / (degrees + t * t),
        1::double
    )) / pi(), 0);

-- The t with the same tail as the normal z (Cornish and Fisher), to a hundredth from 3 degrees of freedom on.
create or replace macro student_quantile(z, degrees) as
    z + (z ^ 3 + z) / (4 * degrees) + (5 * z ^ 5 + 16 * z ^ 3 + 3 * z) / (96 * degrees ^ 2)
    + (3 * z ^ 7 + 19 * z ^ 5 + 17 * z ^ 3 - 15 * z) / (384 * degrees ^ 3);

-- One class's part of DeLong's variance, from its placements' sums. The squared weights make them sampling weights.
create or replace macro placement_variance(mean, squares, first_moment, second_moment, total, size) as
    greatest(second_moment - 2 * mean * first_moment + mean * mean * squares, 0) / (total * total) * size / (size - 1);

-- A row is one of `ranking_metrics`, with DeLong's standard error of its AUC.
create or replace macro with_standard_error(metrics) as table
select
    *,
    case when positive_rows > 1 and negative_rows > 1 then sqrt(
        placement_variance(
            roc_auc, positive_squares, positive_first_moment, positive_second_moment, all_positive, positive_rows
        )
        + placement_variance(
            roc_auc, negative_squares, negative_first_moment, negative_second_moment, all_negative, negative_rows
        )
    ) end as standard_error
from query_table(metrics);
