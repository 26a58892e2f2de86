import io
from functools import partial

import docx
import pytest
from docx.shared import Inches
from PIL import ImageDraw, ImageFilter, ImageFont

from frlm.client.lookups import is_lookup
from frlm_conductor.contexts import ocr
from frlm_conductor.contexts.extractions import Extractions
from frlm_conductor.contexts.gather import gather
from frlm_conductor.contexts.inventory import take_inventory
from frlm_conductor.contexts.readers.outcomes import Scan, Text
from frlm_conductor.contexts.readers.pages import recognition
from frlm_protocol.contexts import Gap
from frlm_protocol.runs import Options
from frlm_traces.blobs import Blobs
from tests.support.documents import drawn, printed, saved, zipped
from tests.support.model_server import model_server

NOTICE = "Notice is ninety days."


@pytest.mark.slow
def test_scans_are_read_in_their_places_and_remembered(read):
    document = docx.Document()
    document.add_picture(io.BytesIO(saved(printed("Rent is 900."))), Inches(2))
    document.save(pasted := io.BytesIO())
    fax = saved(printed("Page one"), "TIFF", save_all=True, append_images=[printed("Page two")])
    files = {
        "a.pdf": drawn("Typed", printed(NOTICE), "The end"),
        "b.zip": zipped({"pasted.docx": pasted.getvalue()}),
        "fax.tif": fax,
        "blank.png": saved(printed("")),
    }
    steps = []
    found = read(files, on_pages=lambda *step: steps.append(step))
    assert found.pages("a.pdf") == ["Typed", NOTICE, "The end"]
    scan = found.documents["a.pdf"]
    assert [scan.has_ocr(start, start + 3) for start in scan.pages] == [False, True, False]
    assert found.texts["b.zip/pasted.docx"].strip() == "Rent is 900."
    assert found.pages("fax.tif") == ["Page one", "Page two"]
    assert (found.gaps, steps[0][0], steps[-1]) == ({}, 0, (5, 5))
    assert read(on_pages=lambda *step: pytest.fail("it was read again")) == found


@pytest.mark.parametrize("degrees", [2, 90, 180])
def test_a_page_need_not_be_upright(degrees):
    image = printed(NOTICE, "Rent is 900.").rotate(degrees, 3, expand=True, fillcolor=255)
    assert recognition.read(saved(image)) == (f"{NOTICE}\nRent is 900.", 0, False)


@pytest.mark.slow
def test_tick_boxes_are_a_gap(read):
    image = printed(
        "Pets are allowed:", "              Yes, cats and dogs", "              No, none at all"
    )
    draw = ImageDraw.Draw(image)
    for top in (44, 74):
        draw.rectangle([12, top, 28, top + 16], outline=0, width=2)
    draw.line([14, 82, 20, 88, 32, 70], 0, 2)
    found = read({"form.png": saved(image.rotate(1.5, 3, fillcolor=255))})
    assert "Pets" in found.texts["form.png"]
    assert "which boxes are ticked" in found.gaps["form.png"]


def test_a_scans_strike_is_marked_and_its_table_is_read_by_its_borders():
    image = printed("Notice is 3060 days.", "Rent is 900.", "", "", "", "", "", "")
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(20)
    draw.line(
        [10 + font.getlength("Notice is "), 23, 10 + font.getlength("Notice is 30"), 23], 0, 2
    )
    for left, top, bottom, text in [
        (10, 90, 210, "Fees"),
        (170, 90, 150, "500"),
        (170, 150, 210, "600"),
    ]:
        draw.rectangle([left, top, left + 160, bottom], outline=0, width=2)
        draw.text((left + 20, top + 15), text, 0, font)
    assert recognition.read(saved(image.rotate(1.5, 3, fillcolor=255))).text.split("\n") == [
        "Notice is 3060 days. [part of this line is struck out]",
        "Rent is 900.",
        "",
        "| Fees | 500 |",
        "| Fees | 600 |",
    ]


@pytest.mark.parametrize(
    ("glyphs", "whys"), [(8, []), (24, ["page 1: OCR found only some of its words"])]
)
def test_words_that_neither_the_font_nor_ocr_gives_are_a_gap(glyphs, whys):
    garbled = Text("\ufffd\n".encode(), scans=(Scan("1", 0, 3, 1, glyphs),))
    seen = f"the rent{recognition._STRUCK}".encode()
    text, gaps = ocr._merged(garbled, {"1": (seen, [])})
    assert (text.data, [gap.why for gap in gaps]) == (seen + b"\n", whys)


@pytest.mark.slow
def test_a_page_that_is_unsure_is_a_gap(read):
    blurred = printed(*[NOTICE] * 4).filter(ImageFilter.GaussianBlur(1)).resize((72, 28))
    found = read({"a.pdf": drawn("Typed", blurred.resize((360, 140)))})
    assert found.pages("a.pdf") == ["Typed", ""]
    assert found.gaps["a.pdf"].startswith("page 2: OCR could not read")


def test_without_the_extra_a_scan_is_a_gap_that_says_what_to_install(read, monkeypatch):
    monkeypatch.setattr(ocr, "is_installed", lambda: False)
    found = read({"a.pdf": drawn("Typed", printed(NOTICE)), "logo.png": saved(printed("Acme"))})
    assert found.pages("a.pdf") == ["Typed", ""]
    assert list(found.gaps) == ["a.pdf"]
    assert found.gaps["a.pdf"].startswith("page 2: scanned")
    assert "install" in found.gaps["a.pdf"]
    assert "rapidocr" in found.gaps["a.pdf"]


def test_an_inventory_counts_scans_and_does_not_read_them(tmp_path):
    (tmp_path / "a.pdf").write_bytes(drawn("Typed", printed(NOTICE), printed(NOTICE)))
    inventory = take_inventory([str(tmp_path)])
    assert ([(f.pages, f.scans) for f in inventory.files], inventory.gaps) == ([(3, 2)], [])


@pytest.mark.slow
def test_a_lookup_reads_loose_pictures_only_if_the_other_files_do_not_say(machine):
    machine.write("d/lease.txt", "The rent is 900 a month.")
    (machine.folder / "d/letter.png").write_bytes(saved(printed(NOTICE)))

    def script(request):
        text, _, question = request.prompt.partition("Question:")
        word, answer = ("rent", "900") if "rent" in question else ("Notice", "ninety days")
        return answer if word in text else "unanswerable"

    with model_server(script) as server:
        rent = machine.json("ask", "What is the rent?", "d", "--model", server.spec())
        notice = machine("ask", "How long is the notice?", "d", "--model", server.spec())
    assert (rent["answer"], rent["sources"][0]["ocr"]) == ("900", False)
    assert [(each["what"], each["why"]) for each in rent["skipped"]] == [
        ("d/letter.png", "a picture")
    ]
    assert notice.returncode == 0
    assert f'd/letter.png:1 (OCR)  "{NOTICE}"' in notice.stdout


def test_a_picture_that_ocr_was_unsure_of_does_not_make_a_later_lookup_partial(
    tmp_path, store, monkeypatch
):
    (tmp_path / "d").mkdir()
    (tmp_path / "d/lease.txt").write_text("The rent is 900 a month.")
    (tmp_path / "d/blurred.png").write_bytes(saved(printed(NOTICE)))
    unsure = [Gap("blurred.png", ocr.UNSURE)]
    monkeypatch.setattr(
        Extractions, "recall", lambda _, file: unsure if file.name.endswith(".png") else None
    )
    read = partial(gather, [str(tmp_path / "d")], Blobs(store), extracted=tmp_path / "kept")
    assert read().gaps == tuple(unsure)
    lookup = read(pictures=False)
    assert (lookup.gaps, [skip.why for skip in lookup.skips]) == ((), [ocr.PICTURE])


@pytest.mark.parametrize(
    ("question", "options", "may_wait"),
    [
        ("What is the address of the landlords?", {}, True),
        ("How many days does a refund take?", {}, True),
        ("How many receipts mention coffee?", {}, False),
        ("Which invoices are overdue?", {}, False),
        ("What is the total?", {}, False),
        ("What is the rent?", {"root": "a"}, False),
        ("What is the rent?", {"max_calls": 5}, False),
    ],
)
def test_pictures_are_put_off_only_for_a_plain_lookup(question, options, may_wait):
    assert is_lookup(question, None, Options(**options)) == may_wait
