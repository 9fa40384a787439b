"""In text files and sheets every row is counted, and columns that the spec does not use decide nothing."""

import gzip
import json
import re
import zipfile

import pytest
import xlsxwriter
from support import cells, value

import evalcore
from evalcore import EvalcoreError

pytestmark = pytest.mark.usefixtures("no_resampling")

ROWS = [{"y": 1, "s": 0.9}, {"y": 0, "s": 0.25}, {"y": 1, "s": 0.125}, {"y": 0, "s": 0.5}]
KEYS = {"label": "y", "models": {"m": "s"}}


@pytest.fixture
def evaluate(tmp_path):
    def run(content, name="log.csv", **keys):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return evalcore.evaluate(tmp_path / name, **KEYS | keys)

    return run


@pytest.fixture
def evaluate_sheet(tmp_path):
    def run(rows, change=lambda sheet: None, edit_xml=lambda xml: xml):
        with xlsxwriter.Workbook(tmp_path / "made.zip") as workbook:
            sheet = workbook.add_worksheet("Scores")
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
            change(sheet)
        with zipfile.ZipFile(tmp_path / "made.zip") as made, zipfile.ZipFile(tmp_path / "log.xlsx", "w") as edited:
            for name in made.namelist():
                edited.writestr(name, edit_xml(made.read(name).decode()))
        return evalcore.evaluate(tmp_path / "log.xlsx", **KEYS)

    return run


def rows_and_auc(result):
    return result.run["rows_read"], value(result, "roc_auc")


def json_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


@pytest.mark.parametrize("separator", ["\t", ","])
@pytest.mark.parametrize("last", [11, 60])
@pytest.mark.parametrize("text_first", [True, False])
def test_two_stray_quotes_swallow_no_rows(evaluate, separator, last, text_first):
    def table(opening, closing):
        texts = {10: opening, last: closing}
        rows = [["y", "s", "text"], *([str(n % 2), str(n % 2 / 2), texts.get(n, "fine")] for n in range(100))]
        return "".join(separator.join(row[::-1] if text_first else row) + "\n" for row in rows)

    with pytest.raises(
        EvalcoreError, match=rf"Line 12 of .* one field of {last - 9} lines.*each quote inside it twice"
    ):
        evaluate(table('"Great', 'a nail of 5"'))
    assert rows_and_auc(evaluate(table('"""Great"', '"a nail of 5"""'))) == (100, 1)


def test_prose_over_several_lines_is_one_field(evaluate):
    assert rows_and_auc(evaluate('y,s,text\n1,0.9,"Good\nwell, yes, good"\n0,0.1,"Bad\n\nso, so, bad"')) == (2, 1)


@pytest.mark.parametrize(
    ("header", "rows", "model"),
    [("y,s", "1,0.9\n0,0.1\n", "s"), ("y,p", "cat,cat\ndog,cat\n", {"prediction": "p"})],
)
@pytest.mark.parametrize(("above", "below"), [(15, 35), (1, 1), (2, 0)])
def test_rows_above_the_header_are_no_title(evaluate, header, rows, model, above, below):
    with pytest.raises(EvalcoreError, match=rf"Line 1 of .* above the header on line {2 * above + 1}\. Move"):
        evaluate(f"{rows * above}{header}\n{rows * below}", models={"m": model})
    assert evaluate(f"{header}\n{rows * (above + below)}", models={"m": model}).run["rows_read"] == 2 * (above + below)


def test_rows_above_a_sheets_header_are_no_title_but_settings_are(evaluate_sheet):
    table = [["y", "s"], [1, 0.9], [0, 0.1]]
    with pytest.raises(EvalcoreError, match=r"Row 2 of the sheet 'Scores' .* above the header in row 3"):
        evaluate_sheet([["Results"], [1, 0.3], *table])
    assert rows_and_auc(evaluate_sheet([["Results"], ["threshold", 0.5], *table])) == (2, 1)


@pytest.mark.parametrize("by", [[], ["tag"]])
def test_a_tag_says_nothing_about_the_decimal_mark(evaluate, by):
    result = evaluate('tag,y,s\n"1,2",1,2.125\n"1,2",0,1.125\n', by=by)
    assert 2.125 in result.curves["threshold"]


UNUSED = {
    "140 KB": "x" * 140_000,
    "140 KB over lines": '"' + "a line\n" * 20_000 + '"',
    "3 MB": "x" * 3_000_000,
    "3 MB over lines": '"' + 'a ""line""\n' * 300_000 + '"',
    "a NUL": "a\0b",
    "another encoding": "caf\udce9",
}


@pytest.mark.parametrize("text", UNUSED)
@pytest.mark.parametrize("before", [0, 100])
def test_an_unused_column_may_hold_anything(evaluate, text, before):
    content = "y,s,note\n" + "0,0.1,a\n" * before + f"1,0.9,{UNUSED[text]}\n0,0.2,b\n"
    assert rows_and_auc(evaluate(content.encode(errors="surrogateescape"))) == (before + 2, 1)


@pytest.mark.parametrize("header", ["note,y,note,s", "Note,y,note,s", ",y,,s", "caf\udce9,y,note,s"])
def test_unused_columns_may_have_any_names(evaluate, header):
    assert rows_and_auc(evaluate(f"{header}\na,1,b,0.9\nc,0,d,0.1\n".encode(errors="surrogateescape"))) == (2, 1)


def test_a_row_with_only_unused_cells_is_counted(evaluate):
    header = "y,s," + ",".join(f"f{number}" for number in range(2_000))
    full, empty = ",7" * 2_000, "," * 2_000
    result = evaluate(f"{header}\n" + f"1,0.9{full}\n\n,{empty}\n,{empty}x\n0,0.1{full}\n" * 200)
    assert (result.run["rows_read"], result.run["rows_no_label"], value(result, "roc_auc")) == (600, 200, 1)


@pytest.mark.parametrize(
    ("name", "start", "long_row"),
    [("log.csv", "y,s,t\n" + "0,0.1,a\n" * 60, "1,0.9,{}\n"), ("log.jsonl", json_lines(ROWS), '{{"t": "{}"}}\n')],
    ids=["csv", "json"],
)
def test_a_line_beyond_the_limit_is_refused(evaluate, name, start, long_row):
    for before in ("", start):
        with pytest.raises(EvalcoreError, match="a line of more than 16,000,000 characters"):
            evaluate(before + long_row.format("x" * 30_000_000), name)
    assert evaluate(start + long_row.format("x" * 15_000_000), name).run["rows_read"] in (61, 5)


def test_empty_rows_far_apart_take_no_others_with_them(evaluate):
    result = evaluate("y,s,t\n" + ("1,0.9,a\n0,0.1,a\n" * 400_000 + ',,\n\n,,"two\nlines"\n , ,\n') * 2)
    assert (result.run["rows_used"], result.run["rows_no_label"]) == (1_600_000, 2)


def test_a_row_of_punctuation_is_not_empty(evaluate):
    result = evaluate('y,p\n",",","\n,\n;,|\n"",""\n', models={"m": {"prediction": "p"}})
    assert cells(result) == {(",", ","): 1, (";", "|"): 1}


def test_a_spreadsheet_error_in_a_csv_is_no_class(evaluate):
    with pytest.raises(EvalcoreError, match="line 3, the column 'y' holds the spreadsheet error #REF!"):
        evaluate("y,p\ncat,cat\n#REF!,dog\n", models={"m": {"prediction": "p"}})


SHEET = [["y", "s", "note"], [1, 0.9, "=1/0"], [0, 0.1, "=A1"]]


@pytest.mark.parametrize(("cell", "result"), [("B3", 0.1), ("A2", 1)])
@pytest.mark.parametrize("stored", ["<v>0</v>", "<v></v>", "<v/>", ""])
def test_an_uncomputed_formula_is_refused(evaluate_sheet, cell, result, stored):
    with pytest.raises(EvalcoreError, match=rf"cell {cell} of the sheet 'Scores' holds a formula that was never comp"):
        evaluate_sheet(
            SHEET,
            lambda sheet: sheet.write_formula(cell, f"={result}"),
            lambda xml: xml.replace("</f><v>0</v>", f"</f>{stored}"),
        )
    computed = evaluate_sheet(SHEET, lambda sheet: sheet.write_formula(cell, f"={result}", None, result))
    assert rows_and_auc(computed) == (2, 1)


def test_a_formula_may_compute_zero(evaluate_sheet):
    def as_excel_saves(xml):
        return re.sub(r' fullCalcOnLoad="1"', "", xml)

    assert rows_and_auc(evaluate_sheet(SHEET, lambda sheet: sheet.write_formula("A3", "=1-1"), as_excel_saves)) == (
        2,
        1,
    )


@pytest.mark.parametrize(("cell", "error"), [("A3", "#REF!"), ("B2", "#DIV/0!")])
def test_an_error_in_a_cell_is_refused_if_its_column_is_used(evaluate_sheet, cell, error):
    with pytest.raises(EvalcoreError, match=rf"cell {cell} of the sheet 'Scores' holds the error {error}"):
        evaluate_sheet(SHEET, lambda sheet: sheet.write_formula(cell, "=Z1", None, error))
    assert rows_and_auc(evaluate_sheet(SHEET, lambda sheet: sheet.write_formula("C2", "=Z1", None, error))) == (2, 1)


@pytest.mark.parametrize("cell", ["XFD1048576", "CV1000000"])
def test_a_stray_far_cell_is_named(evaluate_sheet, cell):
    with pytest.raises(EvalcoreError, match=rf"reaches to {cell}, .* Delete what lies outside the table"):
        evaluate_sheet(SHEET, lambda sheet: sheet.write(cell, "x"))
    only_a_style = '<row r="1048576"><c r="XFD1048576" s="0"/></row></sheetData>'
    assert rows_and_auc(evaluate_sheet(SHEET, edit_xml=lambda xml: xml.replace("</sheetData>", only_a_style))) == (2, 1)


JSON_FORMS = {
    "array.json": json.dumps(ROWS).encode(),
    "indented[1].json": ("\ufeff\n" + json.dumps(ROWS, indent=2)).encode(),
    "array.json.gz": gzip.compress(json.dumps(ROWS).encode()),
    "bom.jsonl": ("\ufeff" + json_lines(ROWS).replace("\n", "\r\n")).encode(),
    "types that drift.jsonl": json_lines([{"y": True, "s": "0.9"}, {"y": 0.0, "s": 0.25}, *ROWS[2:]]).encode(),
    "unused NaN.jsonl": json_lines(row | {"x": float("nan")} for row in ROWS).encode(),
    "unused mixture.jsonl": json_lines(r | {"x": x} for r, x in zip(ROWS, [1, [1], {}, "a"], strict=True)).encode(),
}


@pytest.mark.parametrize("name", JSON_FORMS)
def test_forms_of_json(evaluate, name):
    assert rows_and_auc(evaluate(JSON_FORMS[name], name)) == (4, 0.5)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (json.dumps([*ROWS, 7]), "Item 5 of .* not an object"),
        (json.dumps(ROWS)[:-20], "as an array of rows"),
        (json.dumps(ROWS)[:-1], "as an array of rows"),
        (json.dumps(ROWS) + "\n" + json.dumps(ROWS), "as an array of rows"),
        (json.dumps([*ROWS, {"y": 1, "s": "high"}]), "item 5, the column 's' holds 'high'"),
    ],
)
def test_a_bad_array_is_refused(evaluate, content, message):
    with pytest.raises(EvalcoreError, match=message):
        evaluate(content, "log.json")


def test_rows_without_keys_are_no_empty_file(evaluate):
    with pytest.raises(EvalcoreError, match="no column"):
        evaluate("{}\n{}\n", "log.jsonl")


@pytest.mark.parametrize("score", ["nan", "inf", "-inf"])
def test_pythons_nan_is_an_invalid_score(evaluate, score):
    content = json_lines([*ROWS, {"y": 1, "s": float(score)}, {"y": float("nan"), "s": 0.5}])
    with pytest.raises(EvalcoreError, match="NaN or infinite scores in 1 row"):
        evaluate(content, "log.jsonl")
    result = evaluate(content, "log.jsonl", on_invalid="skip")
    assert (result.run["rows_invalid"], result.run["rows_no_label"], value(result, "roc_auc")) == (1, 1, 0.5)


def test_an_object_may_have_a_new_key_in_each_row(evaluate):
    content = json_lines(ROWS[n % 4] | {"meta": {f"id{n}": n, "fold": n // 4 % 2}} for n in range(20_000))
    assert rows_and_auc(evaluate(content, "log.jsonl")) == (20_000, 0.5)
    assert evaluate(content, "log.jsonl", where="meta.fold = 1").run["rows_used"] == 10_000


@pytest.mark.parametrize("depth", [2_000, 200_000])
def test_deep_json_is_refused_only_where_it_is_used(evaluate, depth):
    content = json_lines(ROWS) + '{"y": 1, "s": 0.1, "x": ' + "[" * depth + "]" * depth + "}\n"
    assert evaluate(content, "log.jsonl").run["rows_used"] == 5
    with pytest.raises(EvalcoreError, match=rf"'x' is nested {depth:,} deep, and the limit is 100"):
        evaluate(content, "log.jsonl", where="len(x) > 0")


def test_json_lists_objects_and_escapes(evaluate):
    rows = [{"y": 0, "p": [1, 0], "a/b": 'x"é', "m": {}}, {"y": 1, "p": [0.25, 0.75], "a/b": " z ", "m": {"k": 2}}]
    keys = {"models": {"m": {"scores": "p"}}, "classes": [0, 1], "by": ["a/b", "k"], "derive": {"k": "m.k"}}
    result = evaluate(json_lines(rows), "log.jsonl", **keys)
    assert cells(result) == {("0", "0"): 1, ("1", "1"): 1}
    assert set(result.confusion["slice"]) == {None, 'x"é', "z", "2"}
