"""What `where` and `derive` make of a row does not depend on the other rows of its file."""

import json

import pytest

import evalcore
from evalcore import EvalcoreError

pytestmark = pytest.mark.usefixtures("no_resampling")


@pytest.fixture(params=["one file", "a file a row"])
def evaluate(request, tmp_path):
    def run(pairs, suffix="csv", **keys):
        rows = [{"y": 1, "s": 0.5, "row": number, "a": a, "b": b} for number, (a, b) in enumerate(pairs)]
        for number, part in enumerate([rows] if request.param == "one file" else [[row] for row in rows]):
            lines = ["y,s,row,a,b", *(",".join(map(str, row.values())) for row in part)]
            (tmp_path / f"{number}.{suffix}").write_text("\n".join(lines if suffix == "csv" else map(json.dumps, part)))
        return evalcore.evaluate(tmp_path, **{"label": "y", "models": {"m": "s"}, "by": "row"} | keys)

    return run


def slices(result):
    return sorted(set(result.confusion["slice"].drop_nulls()))


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_text_in_one_row_does_not_make_text_of_the_numbers(evaluate, suffix):
    assert slices(evaluate([(10, 9), (9, 10), ("x", "y"), ("10.5", "9")], suffix, where="a > b")) == ["0", "3"]


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_text_is_not_ordered_against_a_number(evaluate, suffix):
    pairs = [(10, 9), (9, 10), ("unknown", 9)]
    with pytest.raises(EvalcoreError, match=r"`where` or `derive` fails on .* try_cast\(a as double\)"):
        evaluate(pairs, suffix, where="a > b")
    assert slices(evaluate(pairs, suffix, where="try_cast(a as double) > b")) == ["0"]


@pytest.mark.parametrize(
    ("where", "pairs", "kept"),
    [
        ("a > b", [("010", "09"), ("NA", 1), ("", 1), (1, 2)], "0"),
        ("a = b", [("1.0", 1), ("cat", 1), ("cat", "cat"), ("007", 7), ("none", "none")], "024"),
        ("a is not null", [(30, 0), ("NA", 0), ("none", 0), ("", 0)], "02"),
        ("a::text is not null", [("NA", 0), ("", 0)], "0"),
        ("a <> 'US'", [("NA", 0), ("US", 0), (1, 0), ("true", 0)], "023"),
        ("length(a) = 4", [("1.10", 0), ("abcd", 0), ("true", 0), (1, 0)], "012"),
        ("a[1:2] = '94'", [(94110, 0), ("SW1", 0)], "0"),
        ("a // 10 = 2", [(23, 0), (31.5, 0), ("", 0)], "0"),
        ("a > b", [("2026-01-02T01:00:00+09:00", "2026-01-01T20:00:00Z"), ("b", "a")], "1"),
        ("month(a) = 1 and date_trunc('day', a) > '2026-01-01'", [("2026-01-02", 0), ("", 0), ("NA", 0)], "0"),
        ("strftime(a, '%H') = '10'", [("2026-01-02 10:30", 0), ("2026-01-02", 0), ("", 0)], "0"),
        ("a and not b", [("TRUE", "false"), ("", "true"), (1, 0)], "02"),
        ("coalesce(a, b) = 'x'", [("", "x"), ("x", 1)], "01"),
    ],
)
def test_each_row_is_judged_by_itself(evaluate, where, pairs, kept):
    assert slices(evaluate(pairs, where=where)) == list(kept)


@pytest.mark.parametrize(
    ("expression", "pairs", "expected"),
    [
        ("coalesce(a, b)", [(1, 0), ("", 2.5), (2**60 + 1, 0), ("x", 0)], ["1", str(2**60 + 1), "2.5", "x"]),
        ("a || '-' || b", [("1.10", "007"), ("x", "TRUE")], ["1.10-007", "x-TRUE"]),
        ("a + b", [(1, 2), (1.5, 1.5), (0.25, 1), ("", 1)], ["1.25", "3"]),
    ],
)
def test_derived_values(evaluate, expression, pairs, expected):
    assert slices(evaluate(pairs, derive={"d": expression}, by="d")) == expected


def test_dates_with_the_year_last_are_not_ordered_as_text(evaluate):
    pairs, where = [("14/03/2026", 0), ("25/12/2025", 0)], "a > '2026-01-01'"
    with pytest.raises(EvalcoreError, match=r"line 2, the column 'a' holds '14/03/2026'.*strptime"):
        evaluate(pairs, where=where)
    assert slices(evaluate(pairs, where=where, derive={"a": "strptime(a, '%d/%m/%Y')"})) == ["0"]


def test_a_replaced_column_is_used_apart_from_its_replacement(evaluate):
    assert slices(evaluate([("1.10", 0), (1, 0)], derive={"a": "length(a)"}, where="a > 3")) == ["0"]


def test_a_json_object_may_be_null_in_a_whole_file(evaluate):
    assert slices(evaluate([({"k": 1}, 0), (None, 0), ({"k": 2}, 0)], "jsonl", where="a.k = 1")) == ["0"]
