"""Measures the readers of documents: misreads, OCR, speed beside markitdown, and growth.

    python benchmarks/documents.py misreads FOLDER
    python benchmarks/documents.py ocr XQUAD_FOLDER
    python benchmarks/documents.py speed FOLDER --markitdown PYTHON
    python benchmarks/documents.py growth

FOLDER has the test files of pandoc (test/docx), py-pdf/sample-files and markitdown, in folders of
those names. Whether a reading is right takes a look at the page, so documents-verdicts.json holds a
model-labelled verdict for each file, with the hash of the reading that was judged. A reading that
has changed since counts as not judged; `--show` prints those. PYTHON has markitdown[pdf,docx].
"""

import argparse
import hashlib
import io
import itertools
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import chdir
from difflib import SequenceMatcher
from pathlib import Path
from xml.sax.saxutils import escape

import pypdfium2 as pdfium
from PIL import Image, ImageFilter
from reportlab.lib.styles import ParagraphStyle
from reportlab.platypus import Paragraph, SimpleDocTemplate

from frlm_conductor.contexts.context import Context
from frlm_conductor.contexts.gather import gather
from frlm_conductor.contexts.readers import FORMATS
from frlm_protocol.errors import UsageError
from frlm_traces.blobs import Blobs
from frlm_traces.store import Store

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.support.documents import drawn, word, zipped

SOURCES = ("pandoc", "py-pdf", "markitdown")
FRLM = Path(sys.executable).with_name("frlm")
MARKITDOWN = """
import pathlib, sys, markitdown
converter = markitdown.MarkItDown()
for path in pathlib.Path(sys.argv[1]).iterdir():
    converter.convert(path)
"""
SENTENCE = "The tenant shall pay the rent on the first day of each month. "


def reading(path: Path) -> tuple[str, list[str]]:
    """A file's text, and why any is missing."""
    with tempfile.TemporaryDirectory() as home, chdir(path.parent), Store(Path(home)) as store:
        try:
            manifest = gather([path.name], Blobs(store))
        except UsageError as error:
            return "", [str(error)]
        context = Context(manifest, store)
        texts = [context.read(at, 0, each.size_bytes) for at, each in enumerate(manifest.documents)]
    named = [*manifest.gaps, *(skip for skip in manifest.skips if skip.may_hold_answer)]
    return b"".join(texts).decode(), [each.why for each in named]


def misreads(folder: Path, show: bool) -> None:
    verdicts = json.loads(Path(__file__).with_name("documents-verdicts.json").read_text())
    counts = Counter[str]()
    for path in sorted(path for source in SOURCES for path in (folder / source).iterdir()):
        text, gaps = reading(path.resolve())
        name = str(path.relative_to(folder))
        digest = hashlib.sha256(json.dumps([text, gaps]).encode()).hexdigest()[:16]
        judged = verdicts.get(name, {})
        verdict = judged["verdict"] if judged.get("reading") == digest else "not judged"
        counts[verdict] += 1
        if verdict in ("misread", "not judged"):
            print(f"{verdict}: {name} {digest} {judged.get('note', '')}")
        if show and verdict == "not judged":
            print(json.dumps({"name": name, "reading": digest, "gaps": gaps, "text": text}))
    print(f"{counts.total()} files: {dict(counts)}")


def ocr(xquad: Path, pages: int) -> None:
    """Full pages of 11 pt text at 150 dpi, tilted by up to 2 degrees, a little soft, as JPEG."""
    draw = random.Random(0)
    for language in ("en", "de"):
        articles = json.loads((xquad / f"{language}.json").read_text())[-pages:]
        texts, images = [], []
        for number, article in enumerate(articles):
            words = " ".join(each["text"] for each in article["paragraphs"]).split()
            # The built-in fonts have no other characters.
            words = [w for w in words if w.encode("cp1252", "replace").decode("cp1252") == w]
            text = " ".join(words)[:3000].rpartition(" ")[0]
            font = ("Times-Roman", "Helvetica")[number % 2]
            style = ParagraphStyle("", fontName=font, fontSize=11, leading=14)
            SimpleDocTemplate(data := io.BytesIO()).build([Paragraph(escape(text), style)])
            image = pdfium.PdfDocument(data.getvalue())[0].render(150 / 72).to_pil().convert("L")
            image = image.rotate(draw.uniform(-2, 2), Image.Resampling.BICUBIC, fillcolor=255)
            images.append(image.filter(ImageFilter.GaussianBlur(0.5)))
            texts += text.split()
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "scan.pdf")
            images[0].save(path, save_all=True, append_images=images[1:], resolution=150)
            before = cpu_s()
            text, gaps = reading(path)
            spent_s = cpu_s() - before
        blocks = SequenceMatcher(None, texts, text.split(), autojunk=False).get_matching_blocks()
        right = sum(block.size for block in blocks)
        print(
            f"{language}: {right / len(texts):.2%} of {len(texts):,} words right and in order, "
            f"{len(gaps)} gaps, {spent_s / pages:.1f} s of CPU a page"
        )


def cpu_s() -> float:
    return sum(os.times()[:4])


def speed(folder: Path, python: str) -> None:
    """150 PDF and 150 Word files, copied in turn from those that have text and no gap."""
    command = [FRLM, "inspect", "--json", *(folder / source for source in SOURCES)]
    listed = json.loads(subprocess.run(command, capture_output=True, check=False).stdout)
    ordinary = [
        Path(f["name"]) for f in listed["files"] if not f["scans"] and (f["pages"] or 0) < 50
    ]
    ordinary = [
        path for path in ordinary if path.is_file() and not path.name.startswith("alternate")
    ]
    with tempfile.TemporaryDirectory() as scratch:
        for suffix in (".pdf", ".docx"):
            paths = itertools.cycle(path for path in ordinary if path.suffix == suffix)
            for number, path in zip(range(150), paths, strict=False):
                shutil.copy(path, Path(scratch, f"{number}{suffix}"))
        spent = {}
        for name, command in {
            "frlm": [FRLM, "inspect", scratch],
            "markitdown": [python, "-c", MARKITDOWN, scratch],
        }.items():
            before = time.monotonic(), cpu_s()
            done = subprocess.run(command, capture_output=True, text=True, check=False)
            if done.returncode not in (0, 3):
                sys.exit(done.stderr)
            spent[name] = time.monotonic() - before[0], cpu_s() - before[1]
            print("{}: {:.1f} s, and {:.1f} s of CPU".format(name, *spent[name]))
    ratios = [theirs / ours for ours, theirs in zip(*spent.values(), strict=True)]
    print("frlm is {:.1f} times as fast, and {:.1f} times by CPU".format(*ratios))


def pdf_table(rows: int, columns: int, is_ruled: bool = False) -> bytes:
    def page(canvas):
        canvas.setPageSize((60 * columns + 40, 15 * rows + 40))
        for row, column in itertools.product(range(rows), range(columns)):
            canvas.drawString(22 + 60 * column, 24 + 15 * row, str(row + column))
        if is_ruled:
            canvas.grid(range(20, 60 * columns + 21, 60), range(20, 15 * rows + 21, 15))

    return drawn(page)


def pdf_lines(pages: int, lines: int, sentences: int) -> bytes:
    def page(canvas):
        canvas.setPageSize((340 * sentences + 40, 15 * lines + 40))
        for line in range(lines):
            canvas.drawString(20, 20 + 15 * line, SENTENCE * sentences)

    return drawn(*[page] * pages)


# For each format: a file from its body, a paragraph, and the tags of a table, a row and a cell.
MARKUP = {
    ".docx": (word, "<w:p><w:r><w:t>{}</w:t></w:r></w:p>", "w:tbl", "w:tr", "w:tc"),
    ".html": (str.encode, "<p>{}</p>", "table", "tr", "td"),
    ".odt": (
        lambda body: zipped({"content.xml": f"<d><body><text>{body}</text></body></d>"}),
        *("<p>{}</p>", "table", "table-row", "table-cell"),
    ),
}


def marked_up(
    suffix: str, lines: int = 0, sentences: int = 1, rows: int = 0, columns: int = 0
) -> bytes:
    if suffix == ".rtf":
        edges = "".join(rf"\cellx{100 * at}" for at in range(1, columns + 1))
        row = rf"\trowd{edges}\intbl " + r"7\cell " * columns + r"\row"
        return (r"{\rtf1 " + (SENTENCE * sentences + r"\par ") * lines + row * rows + "}").encode()
    whole, paragraph, table, row, cell = MARKUP[suffix]
    cells = f"<{cell}>{paragraph.format(7)}</{cell}>" * columns
    grid = f"<{table}>{f'<{row}>{cells}</{row}>' * rows}</{table}>"
    return whole(paragraph.format(SENTENCE * sentences) * lines + grid)


def growth() -> None:
    cases = {
        (".pdf", "pages"): lambda n: pdf_lines(5 * n, 40, 1),
        (".pdf", "rows"): lambda n: pdf_table(90 * n, 8),
        (".pdf", "columns"): lambda n: pdf_table(30, 20 * n),
        (".pdf", "ruled rows"): lambda n: pdf_table(90 * n, 8, is_ruled=True),
        (".pdf", "ruled columns"): lambda n: pdf_table(30, 20 * n, is_ruled=True),
        (".pdf", "line length"): lambda n: pdf_lines(1, 40, 4 * n),
    }
    for suffix in (*MARKUP, ".rtf"):
        cases |= {
            (suffix, "pages"): lambda n, s=suffix: marked_up(s, lines=1000 * n),
            (suffix, "rows"): lambda n, s=suffix: marked_up(s, rows=200 * n, columns=5),
            (suffix, "columns"): lambda n, s=suffix: marked_up(s, rows=10, columns=100 * n),
            (suffix, "line length"): lambda n, s=suffix: marked_up(
                s, lines=1, sentences=10_000 * n
            ),
        }
    for (suffix, what), make in cases.items():
        times = []
        for data in (make(1), make(10)):
            tries = []
            for _ in range(3):
                before = time.process_time()
                FORMATS[suffix].convert(data)
                tries.append(time.process_time() - before)
            times.append(min(tries))
        print(
            f"{suffix} {what}: {times[0]:.3f} s, {times[1]:.3f} s, {times[1] / times[0]:.1f} times"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("measure", choices=["misreads", "ocr", "speed", "growth"])
    parser.add_argument("folder", type=Path, nargs="?", default=Path())
    parser.add_argument("--show", action="store_true")
    parser.add_argument("--pages", type=int, default=4)
    parser.add_argument("--markitdown", default=sys.executable)
    given = parser.parse_args()
    match given.measure:
        case "misreads":
            misreads(given.folder, given.show)
        case "ocr":
            ocr(given.folder, given.pages)
        case "speed":
            speed(given.folder, given.markitdown)
        case "growth":
            growth()


if __name__ == "__main__":
    main()
