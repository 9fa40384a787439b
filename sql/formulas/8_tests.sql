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
