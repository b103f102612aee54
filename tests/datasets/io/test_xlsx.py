import csv
import io
import re
from contextlib import closing
from datetime import date, datetime, time, timedelta
from zipfile import ZipFile

import pytest

from promptward import runtime
from promptward.datasets.io.formats import xlsx
from promptward.errors import (
    AmbiguousTableError,
    InvalidArgumentError,
    InvalidRowsError,
    InvalidStateError,
    LimitExceededError,
)
from promptward.experiments.loop.cases import read_cases
from promptward.experiments.loop.definition import LoopTest
from support.tables import build_workbook, read_labels, write_file

HEADER = ("question", "answer")


def write_cell(directory, value, number_format=None):
    def apply_format(sheet):
        sheet["B2"].number_format = number_format or sheet["B2"].number_format

    return write_file(directory, "a.xlsx", build_workbook(apply_format, Labels=[HEADER, ("q", value)]))


def replace_cell_xml(path, cell_xml):
    """Replace cell B2 with XML that Excel writes and openpyxl does not."""
    with ZipFile(io.BytesIO(path.read_bytes())) as original, ZipFile(path, "w") as archive:
        for name in original.namelist():
            archive.writestr(name, re.sub(rb'<c r="B2".*?</c>', cell_xml.encode(), original.read(name)))
    return path


@pytest.mark.parametrize(
    ("value", "number_format", "output", "expected"),
    [
        ("007", None, "answer", "007"),
        ("two_x000D_\nlines", None, "answer", "two\nlines"),
        (3.0, None, "answer", "3"),
        (3.0, "0.00", "answer:choice=2,3", "3"),
        (1.1 * 3, None, "answer", "3.3"),
        (7, "000", "answer", "007"),
        (1.5, "0.00", "answer", "1.50"),
        (-2400, "#,##0", "answer", "-2,400"),
        (0.07, "0%", "answer", "7%"),
        (0.07, "0%", "answer:float", 0.07),
        (2.125, '"$"0.00', "answer:float", 2.125),
        (12.0, "0.0", "answer:int", 12),
        (True, None, "answer:bool", True),
        (False, None, "answer:choice=True,False", "False"),
        (date(2027, 3, 4), "dd/mm/yyyy", "answer", "2027-03-04"),
        (datetime.fromisoformat("2027-03-04T09:30"), None, "answer", "2027-03-04T09:30:00"),
        (time(9, 30), "h:mm", "answer", "09:30"),
        ('["a"]', None, "answer:list", ["a"]),
    ],
)
def test_a_cell_gives_the_value_that_its_author_entered(tmp_path, value, number_format, output, expected):
    assert read_labels(write_cell(tmp_path, value, number_format), output) == {"q": expected}


def test_a_text_output_that_is_scored_as_a_number_takes_the_unrounded_value(tmp_path):
    assert read_labels(write_cell(tmp_path, 2.125, "0.0"), metric="numeric") == {"q": "2.125"}


@pytest.mark.parametrize(
    ("value", "number_format", "message"),
    [
        ("=A2", None, "formula"),
        ("#DIV/0!", None, "#DIV/0!"),
        (4111111111111111, None, "15 digits"),
        (2.125, "0.0", "the number 2.125 in the format '0.0'"),
        (date(2027, 3, 4), "d-mmm", "text such as 1-2"),
        (timedelta(hours=30), None, "store it as text"),
        pytest.param("x" * 32_767, None, "truncated", id="truncated"),
    ],
)
def test_ambiguous_cell_is_rejected_with_sheet_and_row(tmp_path, value, number_format, message):
    with pytest.raises(InvalidRowsError, match=rf"(?s)sheet 'Labels'.*row 2: answer .*{re.escape(message)}"):
        read_labels(write_cell(tmp_path, value, number_format))


def test_a_formula_gives_its_saved_result_but_not_a_placeholder(tmp_path):
    path = write_cell(tmp_path, "=A2")
    assert read_labels(replace_cell_xml(path, '<c r="B2" t="str"><f>A2</f><v>q</v></c>')) == {"q": "q"}
    with pytest.raises(InvalidRowsError, match="formula"):
        read_labels(replace_cell_xml(path, '<c r="B2"><f>A2</f><v>0</v></c>'))


def test_titles_empty_rows_and_errors_in_unused_columns_are_ignored(tmp_path):
    rows = [
        ("Export",),
        (),
        (None, "Answer ", "note", "question"),
        (None, "a", "#REF!", "q"),
        (),
        (None, "b", "=A1", "r"),
    ]
    content = build_workbook(lambda sheet: sheet.merge_cells("A1:D1"), Labels=rows)
    assert read_labels(write_file(tmp_path, "a.XLSX", content)) == {"q": "a", "r": "b"}


def test_a_merged_label_applies_to_each_of_its_rows(tmp_path):
    def merge_cells(sheet):
        for cell_range in ("A1:A2", "B1:B2", "B3:B4"):
            sheet.merge_cells(cell_range)

    rows = [(*HEADER, "Reviewer"), (None, None, "Name"), ("q", "a"), ("r",), ("s", "b")]
    path = write_file(tmp_path, "a.xlsx", build_workbook(merge_cells, Labels=rows))
    assert read_labels(path) == {"q": "a", "r": "a", "s": "b"}


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda sheet: sheet.merge_cells("A3:B3"), "row 3: answer .*A3:B3"),
        (lambda sheet: setattr(sheet.row_dimensions[3], "hidden", True), "row 3: is hidden"),
        (lambda sheet: sheet.append(("Total", 2)), "row 4: .*totals"),
    ],
)
def test_ambiguous_row_is_rejected(tmp_path, edit, message):
    with pytest.raises(InvalidRowsError, match=message):
        read_labels(write_file(tmp_path, "a.xlsx", build_workbook(edit, Labels=[HEADER, ("q", "a"), ("r", "b")])))


def test_the_sheet_is_the_only_visible_one_with_the_columns_or_the_named_one(tmp_path):
    sheets = {"Old": [HEADER, ("q", "old")], "Notes": [("question", "Why?")], "New": [HEADER, ("q", "new")]}
    path = write_file(tmp_path, "a.xlsx", build_workbook(**sheets))
    assert read_labels(path, sheet="new") == {"q": "new"}
    with pytest.raises(AmbiguousTableError, match=r"'Old', 'New'.*--sheet"):
        read_labels(path)
    with pytest.raises(InvalidArgumentError, match=r"'Newer'.*'Old', 'Notes', 'New'"):
        read_labels(path, sheet="Newer")

    def hide_sheet(sheet):
        sheet.parent.active = 1
        sheet.sheet_state = "hidden"

    assert read_labels(write_file(tmp_path, "b.xlsx", build_workbook(hide_sheet, **sheets))) == {"q": "new"}


def test_the_unpacked_size_is_limited(tmp_path, monkeypatch):
    path = write_cell(tmp_path, "a")
    monkeypatch.setattr(xlsx, "MAX_UNPACKED_BYTES", path.stat().st_size)
    with pytest.raises(LimitExceededError, match="unpacks"):
        read_labels(path)


def test_a_loop_test_pins_and_reads_a_workbook(tmp_path):
    write_file(tmp_path, "a.xlsx", build_workbook(Cases=[("task", "artifact"), ("Sum", "Draft")]))
    loop_test = LoopTest(cases="a.xlsx", criteria={"accuracy": "Is it right?"}).pin_cases(tmp_path)
    assert [case.example.inputs["artifact"] for case in read_cases(loop_test, tmp_path, ())] == ["Draft"]
    write_file(tmp_path, "a.xlsx", build_workbook(Cases=[("task", "artifact"), ("Sum", "Other")]))
    with pytest.raises(InvalidStateError, match=r"a\.xlsx.*changed"):
        read_cases(loop_test, tmp_path, ())


def test_a_review_sheet_can_be_saved_as_a_workbook(bare_router):
    with closing(runtime.connect(bare_router.root)) as prompts:
        prompts.record(prompts.get("router"), {"ticket": "=1+1 is wrong"}, {"queue": "sales"})
    bare_router.run("dataset", "sample", "router", "--out", "review.csv")
    with (bare_router.root / "review.csv").open(encoding="utf-8-sig") as file:
        header, row = csv.reader(file)
    row[header.index("accepted")] = "-bugs"
    path = bare_router.write("review.xlsx", build_workbook(Copy=[header], Review=[header, row]))
    assert bare_router.run("trace", "import", "router", path, "--sheet", "Review")["corrected"] == 1
    [listed] = bare_router.run("trace", "list", "router")["traces"]
    assert listed["trace"]["accepted"] == {"queue": "-bugs"}
