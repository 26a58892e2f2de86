import gzip
import re
import signal
from functools import partial
from types import SimpleNamespace

import docx
import pytest
from docx.opc.constants import CONTENT_TYPE, RELATIONSHIP_TYPE
from docx.opc.packuri import PackURI
from docx.opc.part import Part
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls

from frlm_conductor.contexts.readers import FORMATS, isolation
from frlm_conductor.contexts.readers.outcomes import Unreadable
from tests.support.documents import drawn as pdf


def test_a_pdf_is_read_by_page_and_what_cannot_be_is_named(read):
    found = read(
        {
            "a.PDF": pdf("Café", "", "The end"),
            "b.pdf.gz": gzip.compress(pdf("Packed")),
            "blank.pdf": pdf(""),
            "locked.pdf": pdf("Secret", encrypt="password"),
            "cut.pdf": pdf("Cut")[:200],
            "cut.docx": b"PK\x03\x04",
            "locked.xlsx": b"\xd0\xcf\x11\xe0" + bytes(100),
            "~$open.docx": b"\0",
        }
    )
    assert found.pages("a.PDF") == ["Café", "", "The end"]
    assert found.pages("b.pdf.gz") == ["Packed"]
    assert {name: why[:7] for name, why in found.gaps.items()} == {
        "blank.pdf": "blank, ",
        "locked.pdf": "encrypt",
        "cut.pdf": "damaged",
        "cut.docx": "damaged",
        "locked.xlsx": "encrypt",
    }


def test_a_word_file_is_read_in_order_and_by_page(read):
    document = docx.Document()
    document.sections[0].header.paragraphs[0].text = "Lease"
    document.sections[0].footer.paragraphs[0].text = "Draft"
    note = '<w:footnote w:id="5"><w:p><w:r><w:t>In euros.</w:t></w:r></w:p></w:footnote>'
    notes = f"<w:footnotes {nsdecls('w')}>{note}</w:footnotes>".encode()
    part = Part(PackURI("/word/footnotes.xml"), CONTENT_TYPE.WML_FOOTNOTES, notes)
    document.part.relate_to(part, RELATIONSHIP_TYPE.FOOTNOTES)

    def add(runs):
        document.element.body.sectPr.addprevious(parse_xml(f"<w:p {nsdecls('w')}>{runs}</w:p>"))

    add(
        "<w:del><w:r><w:delText>Fee</w:delText></w:r></w:del>"
        '<w:ins><w:r><w:t>Rent</w:t></w:r></w:ins><w:r><w:footnoteReference w:id="5"/></w:r>'
    )
    for cell, text in zip(document.add_table(1, 2).rows[0].cells, ["May", "900"], strict=True):
        cell.text = text
    document.add_page_break()
    add("<w:r><w:lastRenderedPageBreak/><w:t>Two</w:t></w:r>")
    add("<w:r><w:lastRenderedPageBreak/><w:t>Three</w:t></w:r>")
    document.add_section()
    add("<w:r><w:t>Four</w:t></w:r>")
    document.save("a.docx")
    first = "Lease\nRent[1]\n[1] In euros.\n| May | 900 |"
    assert read().pages("a.docx") == [first, "Two", "Three", "Four\nDraft"]


def test_html_gives_its_visible_text(read):
    page = """<title>T</title><style>p{}</style><script>x()</script><!-- note -->
        <p>Caf&eacute; <b>op</b>en
        late<br>daily<p hidden>no<p style="display: none">no</p>
        <table><tr><th>a<td>b</table><pre>x\n  y</pre>"""
    found = read({"a.html": page, "deep.htm": "<div>" * 2000 + "z"})
    assert found.texts["a.html"] == "T\nCafé open late\ndaily\n| a | b |\nx\n  y\n"
    assert found.texts["deep.htm"] == "z\n"


@pytest.mark.slow
def test_a_reader_that_crashes_or_hangs_costs_only_its_own_file(monkeypatch):
    converters = isolation.Converters()
    # Calls into C that stand for a parser: one dies, and one never returns.
    crashes = SimpleNamespace(convert=partial(max, key=signal.raise_signal))
    with pytest.raises(Unreadable, match="crashed its reader"):
        converters.convert(crashes, bytes([signal.SIGKILL]))
    hangs = SimpleNamespace(convert=signal.sigwait)
    spins = SimpleNamespace(convert=re.compile(b"(a+)+b").match)
    for reader, data, factor in ((hangs, b"", 1), (spins, b"a" * 100, 10**4)):
        with monkeypatch.context() as patch:
            patch.setattr(isolation, "TIMEOUT_S", 1)
            patch.setattr(isolation, "WAITING_FACTOR", factor)
            with pytest.raises(Unreadable, match="limit of 1 s"):
                converters.convert(reader, data)
    assert converters.convert(FORMATS[".html"], b"<p>fine")[0].data == b"fine\n"
    converters.close()
