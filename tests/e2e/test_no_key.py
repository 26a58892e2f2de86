"""The built-in programs on the real embedded models."""

import csv
import io

import pytest

pytestmark = pytest.mark.slow

CARDS = ["My card has not arrived", "Where is my new card?", "The card is still not here"]
RATES = ["What is the euro rate?", "How do you set exchange rates?", "The dollar rate was poor"]
TEXTS = [f"{start}{text}" for start in ("", "Hello. ", "Please help. ") for text in CARDS + RATES]
TABLE = {"t.csv": "body\n" + "".join(f"{text}\n" for text in TEXTS)}


async def test_labels_that_mean_nothing_give_rows_to_label_and_are_then_learnt(local):
    result = await local.ask("Which queue?", text=TABLE, labels="Q1,Q2")
    assert (result.status, result.answer["counts"]) == ("partial", None)
    header, *rows = csv.reader(io.StringIO(result.files["to-label.csv"].decode("utf-8-sig")))
    with (path := local.folder / "examples.csv").open("w", newline="") as file:
        labelled = [(text, "Q1" if "card" in text else "Q2") for text, _ in rows[:12]]
        csv.writer(file).writerows([header, *labelled])
    result = await local.ask("Which queue?", text=TABLE, examples=path)
    assert (result.status, result.answer["counts"]) == ("complete", {"Q1": 9, "Q2": 9})
    assert result.answer["expected_accuracy"] > 0.9


async def test_a_label_s_confidence_is_the_same_from_the_cache_and_in_a_replay(local):
    source = "FINAL(llm_query('Tone?', 'It was long', labels=['good', 'bad'])._confidence)"
    first, cached = await local.run(source, text="x"), await local.run(source, text="x")
    assert 0.5 < first.answer == cached.answer == (await local.replay(cached.run)).answer


async def test_a_russian_question_is_answered_with_the_text_s_own_sentence(local):
    sentence = "Мост построил инженер Орлов."
    result = await local.ask("Кто построил мост?", text=f"Зимой река замерзает. {sentence}")
    assert (result.answer, result.sources[0].quote) == (sentence, sentence)


async def test_a_passage_with_no_word_of_the_question_is_found_by_its_meaning(local):
    texts = {f"{n}.txt": f"Soak batch {n} overnight.\n" * 20 for n in range(20)}
    texts["hr.txt"] = "Employees get 25 vacation days annually."
    result = await local.ask("How much holiday do staff have?", text=texts)
    assert "25" in result.answer


async def test_extract_gives_one_row_of_fields_for_each_invoice(local):
    texts = {
        "a.txt": "Seil AG\nDate: 7 May 2014\nTotal | 34,73\n",
        "b.txt": "Ash Ltd\nTotal $5.00\n",
    }
    schema = {"properties": {"issuer": {}, "date": {}, "total": {"type": "number"}}}
    result = await local.ask("issuer, date, total", text=texts, program="extract", schema=schema)
    found = [[match[name] for name in schema["properties"]] for match in result.answer["matches"]]
    assert found == [["Seil AG", "7 May 2014", 34.73], ["Ash Ltd", None, 5]]
