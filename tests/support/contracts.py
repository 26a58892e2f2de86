"""Made-up contracts, as PDF and Word files, with termination clauses planted on known pages."""

import random
import textwrap

import docx
from reportlab.pdfgen.canvas import Canvas

PAGES = 4
CLAUSES_PER_PAGE = 5
PLANTED = [
    "Either party may terminate this agreement by giving {} days of written notice to the other.",
    "The Customer may end this contract at any time, for any reason, on {} days of written notice.",
    "The Supplier may cancel this agreement on {} days of written notice if an invoice is unpaid.",
]
OTHERS = [
    "The Customer shall pay each invoice within {} days of the date on which it is received.",
    "The Supplier warrants that the goods will be free of defects for {} days after delivery.",
    "Each party shall keep the other's confidential information secret for {} months.",
    "Neither party's liability under this agreement exceeds {} thousand euros in any one year.",
    "The Supplier shall answer a request for support within {} hours on any working day.",
    "A dispute that is not settled within {} days shall be referred to a single arbitrator.",
    "The Supplier shall hold insurance of at least {} thousand euros with a reputable insurer.",
    "The Customer may inspect the Supplier's records once a year, after a warning of {} days.",
    "Prices may rise once a year, by no more than {} per cent of those in the first schedule.",
    "All personal data shall be returned or erased within {} days after this agreement expires.",
]


def write_contracts(folder, count):
    """Gives each planted clause as (file name, page, text)."""
    folder.mkdir()
    draw, planted = random.Random(0), []
    for number in range(count):
        path = folder / f"contract-{number:03}.{'docx' if number % 2 else 'pdf'}"
        pages = [
            [each.format(draw.randint(5, 99)) for each in draw.sample(OTHERS, CLAUSES_PER_PAGE)]
            for _ in range(PAGES)
        ]
        for page in sorted(draw.sample(range(PAGES), draw.randint(0, 2))):
            clause = draw.choice(PLANTED).format(draw.randint(5, 99))
            pages[page][draw.randrange(CLAUSES_PER_PAGE)] = clause
            planted.append((path.name, page + 1, clause))
        (_write_word if number % 2 else _write_pdf)(path, pages)
    return planted


def _write_pdf(path, pages):
    canvas = Canvas(str(path))
    for clauses in pages:
        text = canvas.beginText(72, 760)
        text.textLines([line for clause in clauses for line in textwrap.wrap(clause, 60)])
        canvas.drawText(text)
        canvas.showPage()
    canvas.save()


def _write_word(path, pages):
    document = docx.Document()
    for number, clauses in enumerate(pages):
        if number:
            document.add_page_break()
        for clause in clauses:
            document.add_paragraph(clause)
    document.save(path)
