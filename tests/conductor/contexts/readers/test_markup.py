"""HTML, EPUB, RTF, OpenDocument and slides."""

import io

import pptx
import pytest
from pptx.chart.data import CategoryChartData
from pptx.enum.chart import XL_CHART_TYPE
from pptx.util import Inches

from tests.support.documents import text_of, zipped


@pytest.mark.parametrize(
    ("page", "read"),
    [
        ("<del>$40</del><ins>$25</ins>, 10<sup>6</sup><sup>[1]</sup>", "$25, 10^{6[1]}"),
        (
            "<style>.a,#b{display:none} p .a{display:inline} .old{text-decoration:line-through}"
            "@media print{p{display:none}}</style><i class=a>x</i><i id=b>x</i>"
            "<p><i class=a>Seen</i> <i class=old>30</i>60",
            "Seen 60",
        ),
        ("<ol start=3 type=a><li><p>x<li value=9>y<ul><li>z</ul></ol>", "c. x\ni. y\n  • z"),
        (
            "<table><tr><td rowspan=2>Fees<td colspan=2>5<td>6<tr><td>7<td><td>9</table>",
            "| Fees | 5 |  | 6 |\n| Fees | 7 |  | 9 |",
        ),
        ("<table><tr><td><p>Text<table><tr><td>a<td>b</table></table>", "Text\n| a | b |"),
        (
            "<input type=checkbox checked>Pets <input value=Mira><input type=password value=x>"
            "<select><option>Basic<option selected>Gold</select>",
            "☒ Pets Mira Gold",
        ),
        ("<ruby>東京<rt>とうきょう</rt></ruby>", "東京"),
        ("<math><mfrac><mn>1</mn><msup><mi>x</mi><mn>2</mn></msup></mfrac></math>", "(1/(x^2))"),
        ("<a>Docs</a><a>Blog</a> <b>W</b><i>ord</i>", "Docs Blog Word"),
        (
            "<style>sup,i{vertical-align:baseline;position:relative;top:-.5em} b{position:relative;"
            "top:1px}</style>$500<sup>2</sup> 10<i>6</i> <b>x</b><a style=vertical-align:-30%>i",
            "$500^2 10^6 x_i",
        ),
        (
            "<link rel=stylesheet href=a.css><span class=n>1.1</span>1972 <span class=n>2</span>nd",
            "1.1 1972 2nd",
        ),
    ],
)
def test_html(page, read):
    assert text_of(".html", page) == read


def test_opendocument_fonts_go_by_their_family_and_a_slides_number_is_no_note():
    content = (
        '<d><font-face name="Symbol1" font-family="Symbol"/><style name="T" family="text">'
        '<text-properties font-name="Symbol1"/></style><body><presentation><page><notes>'
        '<frame class="notes"><text-box><p>5 <span style-name="T">m</span>g</p></text-box></frame>'
        '<frame class="page-number"><text-box><p>7</p></text-box></frame>'
        "</notes></page></presentation></body></d>"
    )
    assert text_of(".odp", zipped({"content.xml": content})) == "[notes]\n5 μg"


def test_a_page_is_decoded_as_it_declares_or_else_as_the_user_says(read):
    files = {
        "declared.html": '<meta charset="koi8-r">Дом'.encode("koi8-r"),
        "marked.html": "Café".encode("utf-16"),
        "silent.html": "<p>\nCafé".encode("cp1252"),
    }
    found = read(files)
    assert (found.texts["declared.html"], found.texts["marked.html"]) == ("Дом\n", "Café\n")
    assert "line 2" in found.gaps["silent.html"]
    found = read(encoding="cp1252")
    assert (found.texts["declared.html"], found.texts["silent.html"]) == ("Дом\n", "Café\n")


def book(**more):
    items = '<item id="a" href="one%20a.xhtml"/><item id="b" href="two.xhtml"/>'
    return zipped(
        {
            "META-INF/container.xml": '<c><rootfile full-path="b/book.opf"/></c>',
            "b/book.opf": f'<p>{items}<itemref idref="b"/><itemref idref="a"/></p>',
            "b/one a.xhtml": "<html><head><title/></head><p>Last</p></html>",
            "b/two.xhtml": '<link rel="stylesheet" href="s.css"/><p>5<i class="up">2</i></p>',
            "b/s.css": ".up { vertical-align: super }",
        }
        | more
    )


def test_a_book_is_read_in_its_own_order_and_style():
    assert text_of(".epub", book()) == "5^2\n\nLast"


@pytest.mark.parametrize(
    ("body", "read"),
    [
        (r"10{\super 6} {\strike 30}60{\v  no}{\deleted  no} caf\'e9", "10^6 60 café"),
        (r"{\f1\'c4\'ee\'ec} {\f2 m}g \u8364?5 \u-10179?\u-8704?", "Дом μg €5 😀"),
        (
            r"{\listtext 2.\tab}Rent{\footnote In euros.}\par{\*\other x}End",
            "2. Rent[1]\n[1] In euros.\nEnd",
        ),
        (
            r"\trowd\clvmgf\cellx100\cellx200\cellx300\intbl Fees\cell 5\cell 6\cell\row"
            r"\trowd\clvmrg\cellx100\cellx300\intbl\cell 7\cell\row\pard End",
            "| Fees | 5 | 6 |\n| Fees | 7 |  |\nEnd",
        ),
        (
            r"{\field{\*\fldinst FORMCHECKBOX{\*\formfield{\fftype1\ffres1}}}{\fldrslt}} Yes",
            "☒ Yes",
        ),
    ],
)
@pytest.mark.parametrize("suffix", [".rtf", ".doc"])
def test_rtf(suffix, body, read):
    fonts = r"{\fonttbl{\f0 Arial;}{\f1\fcharset204 Arial;}{\f2\fcharset2 Symbol;}}"
    assert text_of(suffix, r"{\rtf1\ansi" + fonts + body + "}") == read


def opendocument(body, **more):
    styles = (
        '<style name="up" family="text"><p text-position="super 58%"/></style>'
        '<style name="old" family="text"><p text-line-through-style="solid"/></style>'
        '<list-style name="L"><n level="1" num-format="1" num-suffix="." start-value="4"/>'
        '<n level="2" num-format="a" display-levels="2"/></list-style>'
    )
    return zipped({"content.xml": f"<d><s>{styles}</s><body>{body}</body></d>"} | more)


def test_opendocument_text():
    text = """<text><tracked-changes><p>gone</p></tracked-changes>
        <p>10<span style-name="up">6</span><s/><span style-name="old">30</span>60</p>
        <list style-name="L"><list-item><p>x</p><list><list-item><p>y</p></list-item></list>
        </list-item><list-item><p>z</p></list-item></list>
        <table><table-row><table-cell number-rows-spanned="2"><p>Fees</p></table-cell>
        <table-cell><p>5</p></table-cell></table-row>
        <table-row><covered-table-cell/><table-cell><p>7</p></table-cell></table-row></table></text>"""
    assert text_of(".odt", opendocument(text)).split("\n") == [
        *("10^6 60", "4. x", "  4.a y", "5. z", "| Fees | 5 |", "| Fees | 7 |")
    ]


def test_opendocument_slides(read):
    frame = '<frame class="{}" x="1cm" y="{}cm"><text-box><p>{}</p></text-box></frame>'.format
    first = frame("outline", 5, "Body") + frame("title", 9, "Title")
    slides = f"<page>{first}<notes>{frame('notes', 1, 'Say this')}</notes></page><page/>"
    found = read({"a.odp": opendocument(f"<presentation>{slides}</presentation>")})
    assert found.pages("a.odp") == ["Title\nBody\n[notes]\nSay this", ""]


def test_slides_are_pages_with_their_notes_tables_and_charts(read):
    deck = pptx.Presentation()
    first = deck.slides.add_slide(deck.slide_layouts[4])  # two headings, each over a list
    for shape, text in zip(
        first.placeholders, ["Plans", "Old", "9 seats", "New", "5"], strict=True
    ):
        shape.text = text
    raised = shape.text_frame.paragraphs[0].add_run()
    raised.text = "2"
    raised.font._element.set("baseline", "30000")
    first.notes_slide.notes_text_frame.text = "Say this"
    second = deck.slides.add_slide(deck.slide_layouts[6])
    second._element.set("show", "0")
    table = second.shapes.add_table(2, 2, 0, 0, Inches(4), Inches(1)).table
    table.cell(0, 0).merge(table.cell(1, 0))
    table.cell(0, 0).text, table.cell(0, 1).text, table.cell(1, 1).text = "Fees", "5", "7"
    figures = CategoryChartData(number_format="0%")
    figures.categories = ["May", "June"]
    figures.add_series("Share", [0.25, 0.75])
    second.shapes.add_chart(XL_CHART_TYPE.PIE, 0, Inches(2), Inches(4), Inches(3), figures)
    deck.save(data := io.BytesIO())
    assert read({"a.pptx": data.getvalue()}).pages("a.pptx") == [
        "Plans\nOld\n• 9 seats\nNew\n• 5^2\n[notes]\nSay this",
        "[hidden slide]\n| Fees | 5 |\n| Fees | 7 |\n"
        "[chart]\n|  | Share |\n| May | 25% |\n| June | 75% |",
    ]


def test_a_damaged_or_encrypted_file_costs_only_itself(read):
    locked = {
        "locked.epub": book(**{"META-INF/encryption.xml": '<CipherReference URI="b/two.xhtml"/>'}),
        "locked.odt": opendocument("", **{"META-INF/manifest.xml": "<encryption-data/>"}),
        "locked.pptx": b"\xd0\xcf\x11\xe0" + bytes(100),
    }
    cut = {f"cut.{each}": book()[:90] for each in ("epub", "odt", "odp", "pptx", "rtf", "doc")}
    cut["old.doc"] = locked["locked.pptx"]
    found = read(locked | cut | {"short.rtf": r"{\rtf1 Half"})
    assert found.texts == {"good.txt": "text", "short.rtf": "Half\n"}
    causes = {name: why[:7] for name, why in found.gaps.items()}
    assert causes == dict.fromkeys(locked, "encrypt") | dict.fromkeys(cut, "damaged") | {
        "short.rtf": "it is c"
    }


def test_a_message_whose_body_is_only_a_picture_keeps_its_headers():
    message = 'Subject: Offer\nContent-Type: text/html\n\n<img src="a.png">'
    assert text_of(".eml", message) == "Subject: Offer"
