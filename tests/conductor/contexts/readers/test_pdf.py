import io

import pytest
from PIL import Image
from reportlab.lib.styles import getSampleStyleSheet
from reportlab.lib.utils import ImageReader
from reportlab.platypus import Paragraph, SimpleDocTemplate, Table

from frlm_conductor.contexts.readers import FORMATS
from frlm_conductor.contexts.readers.pages import bidi
from frlm_conductor.contexts.readers.pages.pdf_glyphs import Glyph, Run
from frlm_conductor.contexts.readers.pages.pdf_phrases import phrases_of
from frlm_conductor.contexts.readers.pages.phrases import Rules
from frlm_conductor.contexts.search.terms import spaced
from tests.support.documents import drawn, text_of

BODY = getSampleStyleSheet()["BodyText"]


def flowed(*parts):
    data = io.BytesIO()
    SimpleDocTemplate(data).build(list(parts))
    return text_of(".pdf", data.getvalue())


def placed(*rows, lefts=(72, 320)):
    """Draws row by row."""

    def page(canvas):
        for number, row in enumerate(rows):
            for left, text in zip(lefts, row, strict=False):
                canvas.drawString(left, 700 - 15 * number, text)

    return page


def test_raised_lowered_and_struck_text_stays_apart():
    text = "10<super>6</super> cells of CO<sub>2</sub> in <strike>30</strike>60 days"
    assert flowed(Paragraph(text, BODY)) == "10^6 cells of CO₂ in [struck out: 30] 60 days"
    assert flowed(Paragraph("<u>Underlined</u> on the 1<super>st</super>", BODY)) == (
        "Underlined on the 1st"
    )


def test_columns_are_read_in_turn_however_they_are_drawn():
    left = ["The landlord shall repair the roof", "and the outer walls at his own cost", "at once."]
    right = ["The tenant shall not keep any pets", "or sublet any room in the flat to", "others."]
    text = text_of(".pdf", drawn(placed(*zip(left, right, strict=True))))
    assert text.split("\n") == [*left, "", *right]


def test_an_empty_cell_keeps_its_column_even_on_the_next_page():
    lefts = 72, 200, 300
    first = placed(("Item", "Debit", "Credit"), ("Rent", "250"), ("Pay", "", "900"), lefts=lefts)
    second = placed(("Gift", "", "20"), ("Refund", "", "5"), lefts=lefts)
    assert text_of(".pdf", drawn(first, second)).split("\n") == [
        *("| Item | Debit | Credit |", "| Rent | 250 |  |", "| Pay |  | 900 |", ""),
        *("| Gift |  | 20 |", "| Refund |  | 5 |"),
    ]


@pytest.mark.parametrize("valign", ["TOP", "MIDDLE", "BOTTOM"])
@pytest.mark.parametrize("style", [[], [("GRID", (0, 0), (-1, -1), 0.5, "black")]])
def test_a_cell_that_wraps_stays_in_its_row(style, valign):
    long = "Repair of the roof and of the outer walls after the storm"
    rows = [["No", "Work", "Cost"], ["1", Paragraph(long, BODY), "900"], ["2", "Paint", "40"]]
    style = [*style, ("VALIGN", (0, 0), (-1, -1), valign), ("ALIGN", (2, 1), (2, -1), "RIGHT")]
    assert flowed(Table(rows, [40, 120, 90], style=style)).split("\n") == [
        *("| No | Work | Cost |", f"| 1 | {long} | 900 |", "| 2 | Paint | 40 |")
    ]


def test_merged_cells_of_a_ruled_table():
    rows = [["Item", "Half", ""], ["Fees", "5", "6"], ["", "8", "9"]]
    style = [
        ("GRID", (0, 0), (-1, -1), 1, "black"),
        ("SPAN", (0, 1), (0, 2)),
        ("SPAN", (1, 0), (2, 0)),
    ]
    assert flowed(Table(rows, style=style)).split("\n") == [
        *("| Item | Half | Half |", "| Fees | 5 | 6 |", "| Fees | 8 | 9 |")
    ]


def test_a_forms_values_stand_beside_their_labels():
    def page(canvas):
        placed(["Tenant:"], [], ["Pets:"], [], ["Smoker:"], [], ["Plan:"])(canvas)
        form = canvas.acroForm
        form.textfield(name="a", value="Mira Holt", x=150, y=695, height=18)
        form.checkbox(name="b", checked=True, x=150, y=665, size=16)
        form.checkbox(name="c", checked=False, x=150, y=635, size=16)
        form.choice(
            name="d", value="g", options=[("Basic", "b"), ("Gold", "g")], x=150, y=605, height=18
        )

    assert text_of(".pdf", drawn(page)).split("\n") == [
        *("| Tenant: | Mira Holt |", "| Pets: | ☒ |", "| Smoker: | ☐ |", "| Plan: | Gold |")
    ]


def test_only_text_that_shows_is_read():
    def page(canvas):
        canvas.drawString(72, 700, "The price is 900.")
        canvas.drawString(-500, 680, "off the page")
        canvas.drawString(72, 660, "invisible", mode=3)
        canvas.drawString(72, 640, "Kim")
        canvas.rect(70, 635, 60, 18, fill=1, stroke=0)
        canvas.rect(70, 615, 90, 18, fill=1, stroke=0)
        canvas.setFillGray(1)
        canvas.drawString(72, 620, "white on black", mode=0)
        canvas.drawString(72, 600, "white on white")

    assert " ".join(text_of(".pdf", drawn(page)).split()) == "The price is 900. ███ white on black"


def test_a_page_on_its_side_and_a_watermark():
    def page(canvas):
        canvas.rotate(90)
        canvas.drawString(100, -100, "First line")
        canvas.drawString(100, -115, "Second line")
        canvas.rotate(-45)
        canvas.drawString(200, 0, "DRAFT")

    assert text_of(".pdf", drawn(page)) == "First line\nSecond line\n\nDRAFT"


def test_a_hyphen_at_a_lines_end_stays_unless_the_word_is_known_whole():
    lines = ["A tenant must re-", "sign with the ten-", "ant, or termi-", "nate it."]
    text = text_of(".pdf", drawn(placed(*([line] for line in lines))))
    assert text == "A tenant must re-sign\nwith the tenant,\nor termi-nate\nit."
    assert "terminate" in spaced(text).split()
    assert "CO2" in spaced("CO₂").split()


@pytest.mark.parametrize(
    ("drawn_text", "read"),
    [
        ("םימי 1,200 דע", "עד 1,200 ימים"),
        ("Say םלוע םולש to 12 of them", "Say שלום עולם to 12 of them"),
    ],
)
def test_right_to_left_text_is_put_in_its_own_order(drawn_text, read):
    assert "".join(drawn_text[at] for at in bidi.reading_order(drawn_text)) == read


def test_raised_and_lowered_text_keeps_its_line_on_a_page_with_hebrew():
    body, up, down = (Run(0, y, size, "", 0, (), False) for y, size in [(0, 11), (-4, 6), (2, 6)])
    drawn_glyphs = [("5", body), ("2", up), ("O", body), ("2", down), ("g", body)]
    glyphs = [Glyph(t, 5 * at, 5 * at + 5, run, False) for at, (t, run) in enumerate(drawn_glyphs)]
    glyphs.append(Glyph("ש", 0, 5, body._replace(baseline=14), False))
    assert [each.text for each in phrases_of(glyphs, Rules(), Rules())] == ["5^{2}O₂g", "ש"]


@pytest.mark.parametrize("font", ["ABCDEF+OpenSymbol", "SymbolMT"])
def test_a_latin_letter_in_a_font_of_symbols_is_greek(font):
    def page(canvas):
        canvas.drawString(72, 700, "5 ")
        canvas.setFont("Courier", 12)
        canvas.drawString(82, 700, "m")

    data = drawn(page).replace(b"/BaseFont /Courier", f"/BaseFont /{font}".encode())
    assert text_of(".pdf", data) in ("5 μ", "5 \N{MICRO SIGN}")


def test_a_scanners_own_text_is_used_and_counts_as_ocr():
    def page(canvas):
        canvas.drawImage(ImageReader(Image.new("L", (8, 8), 255)), 0, 0, 595, 842)
        canvas.drawString(72, 500, "Ninety days", mode=3)

    (text,) = FORMATS[".pdf"].convert(drawn("Typed", page))
    assert [text.data[a:b].strip() for a, b in text.ocr] == [b"Ninety days"]
    assert not text.scans


def test_a_table_below_another_keeps_its_own_columns_apart():
    first = placed(("a", "1", "2"), ("b", "3", "4"), lefts=(72, 200, 300))
    second = placed(("c", "     5", "6"), ("d", "70000", "8"), lefts=(72, 200, 300))
    assert text_of(".pdf", drawn(first, second)).endswith("| c | 5 | 6 |\n| d | 70000 | 8 |")
