"""The same matters in each kind of workbook."""

import io
import zipfile
from datetime import datetime

import pytest
import xlsxwriter
import xlwt


def xlsx(fill):
    with xlsxwriter.Workbook(data := io.BytesIO()) as book:
        fill(book, book.add_worksheet("S"))
    return data.getvalue()


def of_rows(*rows, bold=()):
    def fill(book, sheet):
        for number, row in enumerate(rows):
            sheet.write_row(number, 0, row, book.add_format({"bold": number in bold}))

    return xlsx(fill)


def sample_xlsx():
    def fill(book, sheet):
        style = book.add_format
        sheet.write_row(0, 0, ["team", "cost", "draft", "due", "terms"])
        sheet.merge_range("A2:A4", "North", style())
        for row in (1, 2, 3):
            sheet.write_row(row, 1, [1234.5 * row, "x"], style({"num_format": '"$"#,##0.00'}))
            sheet.write(row, 3, datetime(2024, 2, row), style({"num_format": "dd/mm/yyyy"}))
        sheet.write_rich_string("E2", "10", style({"font_script": 1}), "6")
        sheet.write_rich_string("E4", style({"font_strikeout": True}), "30", "60 days")
        sheet.set_row(2, options={"hidden": True})
        sheet.set_column("C:C", options={"hidden": True})
        book.add_worksheet("Old").hide()

    return xlsx(fill)


def sample_xls():
    book = xlwt.Workbook()
    sheet = book.add_sheet("S")
    for column, name in enumerate(["team", "cost", "draft", "due", "terms"]):
        sheet.write(0, column, name)
    sheet.write_merge(1, 3, 0, 0, "North")
    for row in (1, 2, 3):
        sheet.write(row, 1, 1234.5 * row, xlwt.easyxf(num_format_str='"$"#,##0.00'))
        sheet.write(row, 2, "x")
        sheet.write(row, 3, datetime(2024, 2, row), xlwt.easyxf(num_format_str="dd/mm/yyyy"))
    sheet.write_rich_text(1, 4, ["10", ("6", xlwt.easyfont("escapement superscript"))])
    sheet.write_rich_text(3, 4, [("30", xlwt.easyfont("struck_out on")), "60 days"])
    sheet.row(2).hidden = sheet.col(2).hidden = True
    book.add_sheet("Old").visibility = 1
    book.save(data := io.BytesIO())
    return data.getvalue()


def ods(body, styles=""):
    spaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table", "text", "style")
    )
    content = f"<office:document-content {spaces}>{styles}{body}</office:document-content>"
    with zipfile.ZipFile(data := io.BytesIO(), "w") as package:
        package.writestr("content.xml", content)
    return data.getvalue()


def cell(text, attributes=""):
    return f"<table:table-cell {attributes}><text:p>{text}</text:p></table:table-cell>"


def table_row(cells, attributes):
    return f"<table:table-row {attributes}>{cells}</table:table-row>"


def sample_ods():
    def row(n, first, last, attributes=""):
        cost = cell(
            f"${1234.5 * n:,.2f}", f'office:value-type="currency" office:value="{1234.5 * n}"'
        )
        due = cell(f"0{n}/02/2024", f'office:value-type="date" office:date-value="2024-02-0{n}"')
        return table_row(first + cost + cell("x") + due + cell(last), attributes)

    covered = "<table:covered-table-cell/>"
    return ods(
        '<table:table table:name="S"><table:table-column table:number-columns-repeated="2"/>'
        '<table:table-column table:visibility="collapse"/><table:table-row>'
        + "".join(map(cell, ["team", "cost", "draft", "due", "terms"]))
        + '<table:table-cell table:number-columns-repeated="16000"/></table:table-row>'
        + row(
            1,
            cell("North", 'table:number-rows-spanned="3"'),
            '10<text:span text:style-name="up">6</text:span>',
        )
        + row(2, covered, "", 'table:visibility="filter"')
        + row(3, covered, '<text:span text:style-name="out">30</text:span>60<text:s/>days')
        + table_row("<table:table-cell/>", 'table:number-rows-repeated="1048000"')
        + '</table:table><table:table table:name="Old" table:style-name="gone"/>',
        '<style:style style:name="up"><style:p style:text-position="super 58%"/></style:style>'
        '<style:style style:name="out"><style:p style:text-line-through-type="single"/>'
        "</style:style>"
        '<style:style style:name="gone"><style:p table:display="false"/></style:style>',
    )


SAMPLES = {"b.xlsx": sample_xlsx, "b.xls": sample_xls, "b.ods": sample_ods, "new.xls": sample_xlsx}


@pytest.mark.parametrize("name", SAMPLES)
def test_a_sheet_is_what_a_person_sees(read, name):
    found = read({name: SAMPLES[name]()})
    assert [(row, row.lines[0]) for row in found.rows(name)] == [
        ({"team": "North", "cost": "$1,234.50", "due": "01/02/2024", "terms": "10^6"}, 2),
        ({"team": "North", "cost": "$3,703.50", "due": "03/02/2024", "terms": "~~30~~60 days"}, 4),
    ]
    assert set(found.skips) == {f"{name}#S (1 row)", f"{name}#S (1 column)", f"{name}#Old"}
    assert not found.gaps


@pytest.mark.parametrize(("total", "is_gap"), [(100, True), ("paid", False)])
def test_an_amount_that_is_merged_over_rows_is_a_gap_but_the_key_of_those_rows_is_not(
    read, total, is_gap
):
    def fill(book, sheet):
        sheet.write_row(0, 0, ["invoice", "item", "total"])
        sheet.write_column("B2", ["bell", "pump"])
        sheet.merge_range("A2:A3", 1041, book.add_format())
        sheet.merge_range("C2:C3", total, book.add_format())

    found = read({"b.xlsx": xlsx(fill)})
    assert [row["invoice"] for row in found.rows("b.xlsx")] == ["1041", "1041"]
    assert list(found.gaps) == ["b.xlsx#S (row 2)"] * is_gap


def test_a_damaged_workbook_costs_only_itself(read):
    files = {name: make()[:600] for name, make in SAMPLES.items()}
    found = read(files | {"export.xls": "<html><table></table></html>"})
    assert (list(found.texts), set(found.gaps)) == (["good.txt"], {*files, "export.xls"})
    assert "end its name in .html" in found.gaps["export.xls"]


def test_a_cell_that_repeats_without_end_is_refused(read):
    row = cell("x", 'table:number-columns-repeated="16000"')
    body = table_row(row, 'table:number-rows-repeated="999999"')
    assert "limit of 50,000,000 cells" in read({"b.ods": ods(body)}).gaps["b.ods"]


def test_merged_headings_name_their_columns(read):
    def fill(book, sheet):
        for area, name in {"A1:A2": "shop", "B1:C1": "Sales", "D1:E1": "Costs"}.items():
            sheet.merge_range(area, name, book.add_format())
        sheet.write_row("B2", ["Q1", "Q2", "Q1", "Q2"])
        sheet.write_row("A3", ["Elm", 1, 2, 3, 4])

    (row,) = read({"b.xlsx": xlsx(fill)}).rows("b.xlsx")
    assert list(row) == ["shop", "Sales Q1", "Sales Q2", "Costs Q1", "Costs Q2"]


@pytest.mark.parametrize(("last", "bold"), [(20, ()), ("many", (0, 5))])
def test_a_second_table_on_a_sheet_is_a_table_of_its_own(read, last, bold):
    rows = (
        ["shop", "sales"],
        ["Elm", last],
        ["Oak", last],
        [],
        ["Rota"],
        ["staff", "hours"],
        ["Kim", 38],
    )
    found = read({"b.xlsx": of_rows(*rows, bold=bold)})
    assert [row["shop"] for row in found.rows("b.xlsx#S")] == ["Elm", "Oak"]
    (row,) = found.rows("b.xlsx#S [table 2]")
    assert (row, row.lines) == ({"staff": "Kim", "hours": "38"}, (7, 7))


@pytest.mark.parametrize("after", [["Oak", 20], ["Oak", "n/a"], ["Elm", "closed"]])
def test_an_empty_row_between_records_starts_no_table(read, after):
    found = read({"b.xlsx": of_rows(["shop", "sales"], ["Elm", 10], [], after, ["Ash", 5])})
    assert len(found.rows("b.xlsx")) == 3


def test_notes_comments_and_text_boxes_are_text_and_no_rows(read):
    def fill(book, sheet):
        sheet.write_row("C3", ["id", "body"])
        sheet.write_row("C4", ["a", "It broke"])
        sheet.write_comment("D4", "Refunded")
        sheet.insert_textbox("F1", "Prices leave out tax")
        book.add_worksheet("Notes").write_column(0, 0, ["Support export", "Made in April"])

    found = read({"b.xlsx": xlsx(fill)})
    tables = {name: each.table.columns for name, each in found.documents.items() if each.table}
    assert tables == {"b.xlsx#S": ("id", "body")}
    assert found.texts["b.xlsx#Notes"] == "Support export\nMade in April\n"
    notes = found.texts["b.xlsx#S [notes]"].splitlines()
    assert sorted(notes) == ["Comment on D4: Refunded", "Text box: Prices leave out tax"]
