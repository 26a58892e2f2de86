"""Sub-queries that show an image or a PDF's page to a model."""

import io
import random
import textwrap

import pytest
from msgspec.structs import replace
from PIL import Image, ImageDraw, ImageFont
from reportlab.pdfgen.canvas import Canvas

from frlm_conductor.contexts import ocr
from frlm_conductor.contexts.gather import gather
from frlm_conductor.contexts.pictures import Pictures
from frlm_protocol.calls import MAX_PICTURE_BYTES
from frlm_protocol.errors import InputChanged, UsageError
from frlm_traces.blobs import Blobs
from frlm_traces.catalog import Catalog
from frlm_traces.store import Store
from frlm_traces.verify import verify_run
from tests.support.league import open_league
from tests.support.llama_server import seeing_server

TOKEN = "ghp_" + "Zq8Lw3Rt6Yp1Kd9Xv4Bn7Ms2Hc5Jf0Ga3Ue6"
COLOURS = """
    shown = pictures()
    said = llm_query_batched([("Colour?", each) for each in shown], %s)
    FINAL([[p.file.rpartition("/")[2], p.page, s or s.kind] for p, s in zip(shown, said)])
"""
RIGHT = [["a.png", None, "red"], ["b.pdf", 1, "green"], ["b.pdf", 2, "blue"]]


def colour(request):
    pixel = Image.open(io.BytesIO(request.picture)).getpixel((5, 5))
    return ("red", "green", "blue")[pixel.index(max(pixel))]


def write_pdf(path, text, colours):
    canvas = Canvas(str(path))
    for each in colours:
        canvas.setFillColor(each)
        canvas.rect(0, 780, 60, 70, stroke=0, fill=1)
        canvas.drawString(100, 700, text)
        canvas.showPage()
    canvas.save()


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(ocr, "is_installed", lambda: False)  # which takes seconds a picture
    (folder := tmp_path / "files").mkdir()
    Image.new("RGB", (40, 30), "red").save(folder / "a.png")
    write_pdf(
        folder / "b.pdf", "The rent is due on the first day of each month.", ["green", "blue"]
    )
    return folder


async def run(league, folder, arguments="", **options):
    (path := folder.parent / "program.py").write_text(textwrap.dedent(COLOURS % arguments))
    return await league.client.run(path, folder, **options)


@pytest.mark.slow
async def test_only_a_model_that_sees_gets_one_and_it_is_cached_and_replayed(tmp_path, folder):
    async with open_league(tmp_path) as league:
        blind = await league.worker("blind", trusted=True)
        unserved = await run(league, folder)
        assert {kind for _, _, kind in unserved.answer} == {"no_worker"}
        assert "that takes pictures" in unserved.gaps[0].why

        seeing = await league.worker("seeing", colour, trusted=True, model="v", sees=True)
        first, second = await run(league, folder), await run(league, folder)
        assert (first.answer, second.answer, first.status) == (RIGHT, RIGHT, "complete")
        assert (blind.jobs, seeing.jobs) == (0, 3)

        for path in folder.iterdir():
            path.unlink()
        assert (await league.client.replay(first.run)).answer == RIGHT
        entry = Catalog(league.store).find(first.run)
        assert not verify_run(league.store, entry, league.public).problems


@pytest.mark.parametrize("policy", ["2/3", "attested"])
async def test_its_answer_is_checked_by_models_that_see(tmp_path, folder, policy):
    async with open_league(tmp_path) as league:
        blind = await league.worker("blind")
        await league.workers(lambda request: "grey", colour, colour, model="v", sees=True)
        await league.validator(colour, model="v", sees=True)
        labels = ["red", "green", "blue", "grey"]
        result = await run(league, folder, f"verify={policy!r}, labels={labels}")
        assert (result.answer, blind.jobs) == (RIGHT, 0)


@pytest.mark.slow
async def test_a_file_that_cannot_be_shown_costs_only_its_own_sub_query(tmp_path, folder):
    (folder / "c.jpg").write_bytes(b"damaged")
    write_pdf(folder / "d.pdf", f"The deploy used {TOKEN} again.", ["red"])
    async with open_league(tmp_path) as league:
        await league.worker("seeing", colour, trusted=True, sees=True)
        result = await run(league, folder)
        (folder / "c.jpg").unlink()
        assert "it holds a secret" in (await run(league, folder)).gaps[0].why
    assert result.answer == [*RIGHT, ["c.jpg", None, "refused"], ["d.pdf", 1, "refused"]]
    assert "c.jpg': damaged" in result.gaps[0].why


def test_a_photograph_is_upright_small_and_without_its_metadata(tmp_path, folder):
    exif = Image.Exif()
    exif[0x0112], exif[0x010E] = 6, "taken at home"  # on its side; a description
    Image.frombytes("RGB", (1600, 800), random.Random(0).randbytes(3 * 1600 * 800)).save(
        folder / "photo.jpg", exif=exif
    )
    with Store(tmp_path / "home") as store:
        manifest = gather([str(folder)], Blobs(store), may_show=True)
    jpeg = Pictures(manifest).jpeg(name := str(folder / "photo.jpg"), 1)
    assert Image.open(io.BytesIO(jpeg)).size == (758, 1516)
    assert (len(jpeg) <= MAX_PICTURE_BYTES, b"at home" in jpeg) == (True, False)

    # A manifest that has only a path, as in a run file that someone made up, opens nothing.
    forged = tuple(replace(each, fingerprint=None) for each in manifest.pictures)
    with pytest.raises(InputChanged):
        Pictures(replace(manifest, pictures=forged)).jpeg(name, 1)
    with pytest.raises(UsageError, match="is not among the images and PDFs"):
        Pictures(manifest).jpeg(str(folder.parent / "other.png"), 1)


@pytest.mark.slow
async def test_a_real_model_reads_a_number_from_a_picture(local, monkeypatch):
    monkeypatch.setattr(ocr, "is_installed", lambda: False)
    image = Image.new("RGB", (600, 300), "white")
    ImageDraw.Draw(image).text((60, 100), "Rent: 4821", "black", ImageFont.load_default(70))
    (folder := local.folder / "photos").mkdir()
    image.save(folder / "sign.png")
    program = "FINAL(llm_query('What number is written?', pictures()[0], max_tokens=30))"
    with seeing_server() as spec:
        result = await local.run(program, folder, model=spec)
    assert ("4821" in result.answer, result.status) == (True, "complete")
    assert (await local.replay(result.run)).answer == result.answer
