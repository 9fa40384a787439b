"""Files as people save them."""

import bz2
import gzip

import polars as pl
import pyarrow as pa
import pytest
import xlsxwriter
from support import assert_same_results, cells, value

import evalcore
from evalcore import EvalcoreError

pytestmark = pytest.mark.usefixtures("no_resampling")

CLEAN = "y,s,g\n1,0.9,NA\n0,0.25,NA\n1,0.125,café\n0,0.5,café\n"


@pytest.fixture
def evaluate(tmp_path):
    def run(content, name="log.csv", **keys):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return evalcore.evaluate(tmp_path / name, **{"label": "y", "models": {"m": "s"}, "by": "g"} | keys)

    return run


FORMS = {
    "semicolons with decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "BOM": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no final newline": CLEAN.strip(),
    "title": 'Model run, "final"; y\n\n' + CLEAN,
    "padded title": "Results,,\n,,\n" + CLEAN,
    "Excel's separator line": "sep=,\n" + CLEAN,
    "empty rows": CLEAN.replace("NA\n", "NA\n\n,,\n  \n , ,\n"),
    "stray spaces": CLEAN.replace(",", " , ").replace("\n", " \n"),
    "upper-case header": CLEAN.replace("y,s,g", "Y,S,G"),
    "pandas index": "".join(f"{number or ''},{line}\n" for number, line in enumerate(CLEAN.splitlines())),
    "quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "quoted decimal commas": 'y,s,g\n1,"0,9",NA\n0,"0,25",NA\n1,"0,125",café\n0,"0,5",café\n',
    "labels as floats": CLEAN.replace("\n1,", "\n1.0,", 1).replace("\n0,", "\n0.0,"),
    "notes over two lines": CLEAN.replace("g\n", "g,note\n").replace("NA\n", 'NA,"a,\nb"\n').replace("é\n", "é,\n"),
}


@pytest.mark.parametrize("form", FORMS)
def test_same_result_as_a_clean_file(evaluate, form):
    clean = evalcore.evaluate(pl.read_csv(CLEAN.encode()), label="y", models={"m": "s"}, by="g")
    result = evaluate(FORMS[form], where="s < 5")
    assert_same_results(result, clean)
    assert result.run["rows_read"] == 4


@pytest.mark.parametrize(
    ("suffix", "compress"),
    [
        ("gz", gzip.compress),
        ("bz2", bz2.compress),
        ("zst", lambda data: pa.compress(data, "zstd", asbytes=True)),
        ("lz4", lambda data: pa.compress(data, "lz4", asbytes=True)),
    ],
)
def test_compressed(evaluate, suffix, compress):
    assert_same_results(evaluate(compress(CLEAN.encode()), f"log.csv.{suffix}"), evaluate(CLEAN))
    lines = pl.read_csv(CLEAN.encode()).write_ndjson().encode()
    assert_same_results(evaluate(compress(lines), f"log.jsonl.{suffix}"), evaluate(CLEAN))


def test_a_cut_off_archive_is_refused(evaluate):
    with pytest.raises(EvalcoreError, match=r"Cannot read .*log.csv.gz"):
        evaluate(gzip.compress((CLEAN + CLEAN[6:] * 500).encode())[:-12], "log.csv.gz")


@pytest.mark.parametrize(
    ("encoding", "word"), [("cp1252", "café"), ("shift_jis", "東京"), ("utf-16", "東京"), ("utf-16-le", "x")]
)
def test_encodings(evaluate, encoding, word):
    content = CLEAN.replace("café", word).encode(encoding)
    assert value(evaluate(content, encoding=encoding), "roc_auc", slice=word) == 0
    with pytest.raises(EvalcoreError, match=r"log.csv is not text in the encoding 'utf-8'.*encoding = "):
        evaluate(content)


def test_a_wrong_encoding_far_down_is_named(evaluate):
    with pytest.raises(EvalcoreError, match="not text in the encoding"):
        evaluate(("y,s,g\n" + "1,0.5,a\n" * 30_000 + "0,0.5,café\n").encode("cp1252"))


def test_labels_keep_their_spelling(evaluate):
    labels = ["007", "7", "NA", "1.1", "1.10", "true"]
    lines = "".join(f"{label},{label},a\n" for label in [*labels, "TRUE", "True", "7.0"])
    result = evaluate("y,p,g\n" + lines, models={"m": {"prediction": "p"}})
    assert {actual: n for (actual, _), n in cells(result).items()} == dict(zip(labels, [1, 2, 1, 1, 1, 3], strict=True))


def test_a_late_fraction_is_not_rounded(evaluate):
    result = evaluate("y,s,g\n" + "1,1,a\n0,0,a\n" * 20_000 + "0,0.7,a\n", where="s <> 2")
    assert result.curves.filter(slice_by="all")["threshold"].to_list()[1:] == [1, 0.7, 0]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1,0.5,a,extra", r"Line 1,005 of .*log.csv has 4 fields, but the header has 3"),
        ("1,0.5", r"Line 1,005 of .*log.csv has 2 fields"),
        ("1,high,a", r"log.csv, line 1,005, the column 's' holds 'high'"),
        ("1,45%,a", r"line 1,005, the column 's' holds '45%'"),
        ('1,"1,234",a', r"line 1,005, the column 's' holds '1,234'"),
        ('1,0.5,"a', r"Line 1,005 of .*log.csv opens a quote"),
        ("1,NA,a", r"null, NaN or infinite scores in 1 row"),
    ],
)
def test_a_bad_line_is_named(evaluate, line, message):
    with pytest.raises(EvalcoreError, match=message):
        evaluate("Title\ny,s,g\n\n,,\n" + "1,0.5,a\n" * 1_000 + f"{line}\n0,0.1,a\n")


def test_expressions_see_numbers_dates_and_codes(evaluate):
    content = "y,s,g,age,day,zip,ok\n1,0.9,a,9,2026-01-02,007,true\n0,0.1,a,30,2026-02-01,123,FALSE\n"
    for where in ("age < 10", "month(day) = 1", "zip like '00%'", "ok"):
        assert cells(evaluate(content, where=where)) == {("1", "1"): 1}


def test_json_lines_with_a_late_key_and_late_fractions(evaluate):
    content = '{"s": 1, "g": "a"}\n' * 500 + '{"y": 1, "s": 0.7, "g": "a"}\n\n{"y": 0, "s": 0.6, "g": "a"}\n'
    for result in (evaluate(content, "log[1].jsonl"), evaluate(gzip.compress(content.encode()), "log.jsonl.gz")):
        assert (value(result, "roc_auc"), result.run["rows_no_label"]) == (1, 500)


SCORES = [[0, 0.7, 0.2, 0.1, 0.2, 0.5, 0.3], [1, 0.1, 0.8, 0.1, 0.3, 0.4, 0.3], [2, 0.3, 0.3, 0.4, 0.1, 0.1, 0.8]]
HEADERS = {
    "one row": [["GT", "M1_C1", "M1_C2", "M1_C3", "M2_C1", "M2_C2", "M2_C3"]],
    "truth above": [["GT", "M1", "", "", "M2", "", ""], ["", "C1", "C2", "C3", "C1", "C2", "C3"]],
    "truth below": [
        ["Results"] + [""] * 6,
        ["", "M1", "", "", "M2", "", ""],
        ["GT", "C1", "C2", "C3", "C1", "C2", "C3"],
    ],
    "repeated": [["GT", "M1", "M1", "M1", "M2", "M2", "M2"], ["GT", "C1", "C2", "C3", "C1", "C2", "C3"]],
}


def write_sheet(path, rows, before=()):
    with xlsxwriter.Workbook(path) as workbook:
        for name in before:
            workbook.add_worksheet(name).write("A1", "notes")
        sheet = workbook.add_worksheet("Scores")
        for number, cells_of_row in enumerate(rows):
            sheet.write_row(number + 1, 1, cells_of_row)


@pytest.mark.parametrize("header", HEADERS)
@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_the_researchers_sheet(tmp_path, header, suffix):
    path, rows = tmp_path / f"sheet.{suffix}", HEADERS[header] + SCORES
    if suffix == "xlsx":
        write_sheet(path, rows)
    else:
        path.write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    models = {name: [f"{name}_C{c}" for c in (1, 2, 3)] for name in ("M1", "M2")}
    result = evalcore.evaluate(path, label="GT", classes=[0, 1, 2], models=models)
    aucs = [value(result, "roc_auc", model=name, average="macro") for name in models]
    assert aucs == pytest.approx([1, 2 / 3])


def test_a_sheet_keeps_digits_and_late_text(tmp_path):
    rows = [["y", "s"], *[[1, 2e-12], [], [0, 1e-12]] * 600, ["1", "3e-12"], [True, "oops"]]
    write_sheet(tmp_path / "log.xlsx", rows[:-1], before=["About"])
    keys = {"label": "y", "models": {"m": "s"}}
    result = evalcore.evaluate(tmp_path / "log.xlsx", sheet="scores", **keys)
    assert (value(result, "roc_auc"), result.run["rows_read"]) == (1, 1201)
    with pytest.raises(EvalcoreError, match=r"no sheet 'Data'.*'About', 'Scores'"):
        evalcore.evaluate(tmp_path / "log.xlsx", sheet="Data", **keys)
    write_sheet(tmp_path / "log.xlsx", rows)
    with pytest.raises(EvalcoreError, match=r"row 1,804 of the sheet 'Scores', the column 's' holds 'oops'"):
        evalcore.evaluate(tmp_path / "log.xlsx", **keys)


def test_a_stray_quote_swallows_no_rows(evaluate):
    with pytest.raises(EvalcoreError, match=r"Line 2 of .* opens a quote"):
        evaluate('y\ts\tg\n0\t.1\t"Great film\n1\t.9\tok\n0\t.3\t"Bad" one\n1\t.2\td\n')


@pytest.mark.parametrize("content", ["y;s;w\n1;0,1;1.000\n0;0,2;500\n", "y;s;w\n1;0.1;1,000\n0;0.2;500\n"])
def test_a_thousands_separator_is_not_taken_for_a_decimal_mark(evaluate, content):
    with pytest.raises(EvalcoreError, match=r"line 2, the column 'w' holds '1.000'"):
        evaluate(content, by=[], weight="w")


@pytest.mark.parametrize(
    "where",
    [
        "v = '1.10'",
        "zip like '9%'",
        "month < 10",
        "t >= '2026-01-02 09:00:00'",
        "hour(t) = 12",
        "minute(local) = 30",
        "h = '1.10'",
    ],
)
def test_a_columns_type_follows_its_use(evaluate, where):
    content = (
        "y,s,g,v,zip,month,t,local\n1,0.9,a,1.10,94110,09,2026-01-02T13:00:00+01:00,2026-01-02 10:30\n"
        "0,0.1,a,1.1,10001,10,2026-01-02T01:00:00Z,2026-01-03\n"
    )
    assert cells(evaluate(content, where=where, derive={"h": "v"})) == {("1", "1"): 1}


def test_other_programs_spellings(evaluate):
    content = 'y, s, g\n1.000000000000000000e+00, True, "cafe\u0301"\n0.000, FALSE, café\n1, 1, True\n0, 0, true\n'
    assert evaluate(content).confusion.select("slice", "actual", "predicted").rows()[2:] == [
        (name, label, label) for name in ("café", "true") for label in "01"
    ]


def test_a_repeated_header_makes_no_classes(evaluate):
    with pytest.raises(EvalcoreError, match="hold their own names"):
        evaluate("y,p,g\ncat,cat,a\n" * 2, models={"m": {"prediction": "p"}})


@pytest.mark.parametrize(("line", "cause"), [("[1, 2]", "not an object"), ("{", "Expecting")])
def test_a_bad_json_line_is_named(evaluate, line, cause):
    with pytest.raises(EvalcoreError, match=rf"Line 2 of .*log.jsonl.*{cause}"):
        evaluate('{"y": 0, "s": 0.1, "g": 1}\n' + line + "\n", "log.jsonl")


def test_an_empty_sheet_or_a_chart_before_the_data_loses_no_rows(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "log.xlsx") as workbook:
        chart = workbook.add_chart({"type": "bar"})
        chart.add_series({"values": "=Data!$B$2:$B$5"})
        workbook.add_chartsheet().set_chart(chart)
        workbook.add_worksheet()
        pl.read_csv(CLEAN.encode()).write_excel(workbook, "Data")
    (tmp_path / "log.csv").write_bytes(CLEAN.encode())
    assert evalcore.evaluate(tmp_path, label="y", models={"m": "s"}).run["rows_used"] == 8


def test_a_sheet_with_decimal_commas_typed_as_text(tmp_path):
    def evaluate(weight):
        write_sheet(tmp_path / "log.xlsx", [["y", "s", "w", "g"], [1, "0,9", weight, 1.5], [0, 0.25, "2,125", 1.5]])
        return evalcore.evaluate(tmp_path, label="y", models={"m": "s"}, weight="w", by="g")

    assert set(evaluate(1.125).confusion.filter(slice="1.5")["weight"]) == {1.125, 2.125}
    with pytest.raises(EvalcoreError, match=r"row 3 of the sheet 'Scores', the column 'w' holds '1\.125'"):
        evaluate("1.125")


def test_hidden_sheets_are_passed_over_and_merged_cells_fill_their_rows(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "log.xlsx") as workbook:
        hidden, sheet = workbook.add_worksheet(), workbook.add_worksheet()
        sheet.activate()
        hidden.hide()
        for number, row in enumerate([["y", "s", "g"], [1, 0.9], [0, 0.1]]):
            sheet.write_row(number, 0, row)
        sheet.merge_range(1, 2, 2, 2, "both")
    assert value(evalcore.evaluate(tmp_path, label="y", models={"m": "s"}, by="g"), "roc_auc", slice="both") == 1


@pytest.mark.parametrize("other", ["côte d'ivoire", "Côte d'Ivoire.", "Côte d\u2019Ivoire", "\uff23ôte  d'Ivoire"])
def test_slices_that_look_alike_are_refused_until_the_spec_says_which_is_meant(evaluate, other):
    content = f"y,s,g\n1,0.9,Côte d'Ivoire\n0,0.1,{other}\n0,0.2,C\n0,0.2,C++\n"
    with pytest.raises(EvalcoreError, match="of the column 'g' differ only by case, spaces or punctuation"):
        evaluate(content)
    assert evaluate(content, derive={"g": "g"}).confusion["slice"].n_unique() == 5
    assert value(evaluate(content, derive={"g": "if(len(g) > 3, 'CI', g)"}), "roc_auc", slice="CI") == 1
