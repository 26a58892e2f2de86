import pytest

from frlm_conductor.contexts.readers import FORMATS
from tests.support.documents import text_of, word


def run(text, settings=""):
    return f'<w:r><w:rPr>{settings}</w:rPr><w:t xml:space="preserve">{text}</w:t></w:r>'


def paragraph(*runs, settings=""):
    return f"<w:p><w:pPr>{settings}</w:pPr>{''.join(runs)}</w:p>"


def math(text):
    return f"<m:r><m:t>{text}</m:t></m:r>"


UP, DOWN = (f'<w:vertAlign w:val="{each}script"/>' for each in ("super", "sub"))
BOX = f"<w:txbxContent>{paragraph(run('In a box'))}</w:txbxContent>"
HALF = f"<m:f><m:num>{math(1)}</m:num><m:den>{math(2)}</m:den></m:f>"


@pytest.mark.parametrize(
    ("runs", "read"),
    [
        ([run(10), run(1, UP), run(2, UP), run(" cells")], "10^12 cells"),
        ([run("$500"), run(2, UP), run("each")], "$500^{2}each"),
        ([run("H"), run(2, DOWN), run("O")], "H₂O"),
        ([run(30, "<w:strike/>"), run(60, '<w:strike w:val="0"/>')], "60"),
        ([run("Seen"), run("not", '<w:rStyle w:val="Child"/>')], "Seen"),
        ([run("5 "), '<w:r><w:sym w:font="Symbol" w:char="F06D"/></w:r>', run("g")], "5 μg"),
        (
            [run("m", '<w:rFonts w:ascii="Symbol"/>'), run("þ", '<w:rFonts w:ascii="Wingdings"/>')],
            "μ☑",
        ),
        ([f"<m:oMath>{math(3)}{HALF}</m:oMath>"], "3(1/2)"),
        (
            [
                run("Half a "),
                f"<w:r><mc:AlternateContent><mc:Choice><w:drawing>{BOX}</w:drawing></mc:Choice>"
                f"<mc:Fallback><w:pict>{BOX}</w:pict></mc:Fallback></mc:AlternateContent></w:r>",
                run("sentence."),
            ],
            "Half a sentence.\nIn a box",
        ),
        (
            [
                '<w:r><w:fldChar w:fldCharType="begin"><w:ffData><w:checkBox><w:checked/>'
                "</w:checkBox></w:ffData></w:fldChar></w:r><w:r><w:instrText>FORMCHECKBOX"
                '</w:instrText></w:r><w:r><w:fldChar w:fldCharType="end"/></w:r>',
                run(" Yes"),
            ],
            "☒ Yes",
        ),
        (['<w:r><w:drawing><d:relIds r:dm="data"/></w:drawing></w:r>'], "• Chair\n  • Clerk"),
    ],
)
def test_a_paragraph_reads_as_it_shows(runs, read):
    styles = (
        '<w:style w:styleId="Base"><w:rPr><w:vanish/></w:rPr></w:style>'
        '<w:style w:styleId="Child"><w:basedOn w:val="Base"/></w:style>'
    )
    point = '<d:pt modelId="{0}"><d:t><a:p><a:r><a:t>{0}</a:t></a:r></a:p></d:t></d:pt>'.format
    data = point("Clerk") + point("Chair") + '<d:cxn srcId="Chair" destId="Clerk"/>'
    assert text_of(".docx", word(paragraph(*runs), styles=styles, data=data)) == read


def test_clauses_are_numbered_as_word_counts_them():
    level = (
        '<w:lvl w:ilvl="{}"><w:start w:val="1"/><w:numFmt w:val="{}"/>'
        '<w:lvlText w:val="{}"/></w:lvl>'
    ).format
    levels = level(0, "upperRoman", "%1.") + level(1, "lowerLetter", "%1(%2)")
    use = '<w:num w:numId="{}"><w:abstractNumId w:val="7"/>{}</w:num>'.format
    restart = '<w:lvlOverride w:ilvl="0"><w:startOverride w:val="9"/></w:lvlOverride>'
    numbering = f'<w:abstractNum w:abstractNumId="7">{levels}</w:abstractNum>'
    item = '<w:numPr><w:ilvl w:val="{}"/><w:numId w:val="{}"/></w:numPr>'.format
    items = [(0, 1), (1, 1), (1, 1), (0, 1), (1, 1), (0, 2), (0, 2), (0, 0)]
    body = "".join(paragraph(run("x"), settings=item(*each)) for each in items)
    text = text_of(".docx", word(body, numbering=numbering + use(1, "") + use(2, restart)))
    assert text.split("\n") == [
        *("I. x", "  I(a) x", "  I(b) x", "II. x", "  II(a) x", "IX. x", "X. x", "x")
    ]


def test_merged_cells_keep_their_rows_and_columns():
    def cell(text, settings=""):
        return f"<w:tc><w:tcPr>{settings}</w:tcPr>{paragraph(run(text))}</w:tc>"

    rows = [
        cell("Fees", '<w:vMerge w:val="restart"/>')
        + cell(100, '<w:gridSpan w:val="2"/>')
        + cell(3),
        cell("", "<w:vMerge/>") + cell(7) + cell("a|b") + cell(9),
    ]
    table = "<w:tbl>" + "".join(f"<w:tr>{row}</w:tr>" for row in rows) + "</w:tbl>"
    assert text_of(".docx", word(table)) == "| Fees | 100 |  | 3 |\n| Fees | 7 | a¦b | 9 |"


def test_an_embedded_object_is_a_gap():
    body = paragraph(
        run("See "), '<w:r><w:object><OLEObject ProgID="Excel.Sheet"/></w:object></w:r>'
    )
    text, gap = FORMATS[".docx"].convert(word(body))
    assert (text.data, "Excel.Sheet" in gap.why) == (b"See [object]\n", True)
