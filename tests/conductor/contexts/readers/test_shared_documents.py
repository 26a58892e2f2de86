"""Word, PDF and HTML files that the project does not hold, and what a person reads in each."""

import json
import shutil
import subprocess

import pytest

from tests.support.documents import text_of

RIGHT = {
    "docx-altchunk": "Lease\nNotice period: ninety days.",
    "docx-equation": "The buyer pays 1/2 of the cost, and the area is 3^2.",
    "docx-form-fields": "Smoker: ☐ Yes ☒ No\nPlan: Gold",
    "docx-hidden-text": "The price is 900.",
    "docx-merged-cells": "| Item | Q1 | Q2 | Q3 |\n| Rent | 100 |  | 300 |\n| Fees | 5 | 6 | 7 |\n"
    "| Fees | 8 | 9 | 10 |",
    "docx-numbering": "1. Rent is due monthly.\n2. Either side may end this lease.\n"
    "3. Clause 2 does not apply in the first year.",
    "docx-ruby": "東京駅で会う",
    "docx-strikethrough": "Notice is 60 days.\nThe tenant may sublet.",
    "docx-superscript": "The limit is 10^6 cells. The fee is $500^2 a year.",
    "html-declared-cp1252": "Café rent: €900",
    "html-strike-sup": "Price: $25. Notice is 60 days.\nThe limit is 10^6 cells.",
    "pdf-arabic-hebrew": "مدة العقد ثلاث سنوات\nقيمة الإيجار 1200 دينار في الشهر\n"
    "דמי השכירות הם 4500 שקלים לחודש",
    "pdf-filled-form": "| Tenant: | Mira Holt |\n| Monthly rent: | 1450 |\n| Pets allowed: | ☒ |",
    "pdf-line-end-hyphen": "The supplier is not liable for any third-party\nclaim. The tenant must "
    "re-sign\nthe lease. Order part AB-1200\nwithin 10-15\ndays. Either side may termi-nate\nit.",
    "pdf-table-empty-cells": "| Date | Item | Debit | Credit |\n| 03-01 | Transfer A | 250.00 |  |"
    "\n| 03-02 | Transfer B |  | 250.00 |",
    "pdf-two-columns-drawn-by-row": "The landlord shall repair the roof\nand the outer walls at "
    "his own cost\nwithin thirty days of a written notice.\n\nThe tenant shall not keep pets\n"
    "or sublet any room in the flat\nwithout the consent of the agent.",
}
BY_OCR = {
    "pdf-font-without-unicode-map": "The franchise fee is 35,000 dollars and is due on signing.",
    "pdf-scan-with-two-line-stamp": "Case 2:24-cv-00000-XYZ Document 12-3 Filed 03/04/24 Page 1 "
    "of 1 PageID 345\nEnvelope ID: 00000000-1111-2222-3333-444444444444\n\nNotice period: "
    "ninety days.",
}


def case(test_data, name):
    return test_data / "cases" / "files" / f"{name}.{name.partition('-')[0]}"


def test_every_case_is_listed_here(test_data):
    cases = json.loads((test_data / "cases" / "files" / "cases.json").read_bytes())
    names = {each["file"].partition(".")[0] for each in cases if each["read_by"] == "context"}
    assert names == {*RIGHT, *BY_OCR}


@pytest.mark.parametrize("name", RIGHT)
def test_a_case(test_data, name):
    path = case(test_data, name)
    assert text_of(path.suffix, path.read_bytes()) == RIGHT[name]


@pytest.mark.slow
def test_the_cases_that_need_ocr(test_data, read):
    found = read({f"{name}.pdf": case(test_data, name).read_bytes() for name in BY_OCR})
    assert ({name: found.texts[f"{name}.pdf"].strip() for name in BY_OCR}, found.gaps) == (
        BY_OCR,
        {},
    )


@pytest.mark.slow
@pytest.mark.parametrize("suffix", [".doc", ".odt", ".rtf"])
def test_the_word_cases_as_libreoffice_saves_them(test_data, tmp_path, suffix):
    program = shutil.which("soffice") or pytest.skip("soffice is not on PATH")
    kinds = "form-fields hidden-text merged-cells numbering strikethrough superscript"
    names = [f"docx-{kind}" for kind in kinds.split()]
    command = [program, f"-env:UserInstallation={(tmp_path / 'profile').as_uri()}", "--headless"]
    command += ["--convert-to", suffix[1:], *(case(test_data, name) for name in names)]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    for name in names:
        right = RIGHT[name]
        if suffix == ".rtf":  # it leaves out which boxes are ticked
            right = right.replace("☐", "[tick box]").replace("☒", "[tick box]")
        assert text_of(suffix, (tmp_path / f"{name}{suffix}").read_bytes()) == right
