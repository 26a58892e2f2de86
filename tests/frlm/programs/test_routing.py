"""Questions that no single passage answers, and `--examples`."""

import json

import pytest

from frlm.client.routing import choose, schema_named_in
from frlm_protocol.errors import UsageError
from tests.support.model_server import model_server

SALES = (
    "sale_id;city;status;amount;note;made;closed\n"
    "1;Oslo;open;1.200,50;The customer lost a card on the train;2024-03-05;\n"
    "2;Oslo;closed;10,00;Two cards came late in the post;2024-03-05;2024-03-09\n"
    "3;Porto;open;;The parcel came back to us unopened;2023-03-01;\n"
    "4;New York;open;30,25;Wrote on cardboard to say thank you;2024-04-01;\n"
)
COLUMNS = ["sale_id", "city", "amount"]


@pytest.mark.parametrize(
    ("question", "columns", "program"),
    [
        ("How many rows are there?", COLUMNS, "compute"),
        ("Which cities have the highest sales?", COLUMNS, "compute"),
        ("What share of sales are open?", COLUMNS, "compute"),
        ("What are the column names?", COLUMNS, "compute"),
        ("What topics come up most?", COLUMNS, "themes"),
        ("Which documents mention oxygen?", [], "compute"),
        ("What is the maximum upload size?", COLUMNS, "qa"),
        ("How many days does a refund take?", COLUMNS, "qa"),
        ("How many people live in Oslo?", [], "qa"),
        ("How many files mention Oslo?", [], "compute"),
        ("What are the main themes?", COLUMNS, "themes"),
        ("What are the main themes of Hamlet's second act?", [], "qa"),
        ("Please summarise this", [], "summarize"),
        ("Extract the issuer, date and total", [], "fields"),
        ("Extract the city and amount", COLUMNS, "qa"),
    ],
)
def test_a_question_goes_to_the_program_that_can_answer_it(question, columns, program):
    assert choose(question, columns) == program


async def test_a_table_s_figures_are_computed_or_declined_with_a_next_step(local):
    answers = {
        "How many rows are there?": "The number of rows is 4.",
        "What is the total amount in Oslo?": "The total amount where city is Oslo is 1,210.5.",
        "How many open sales mention a card?": "is open and the text has 'card' is 1.",
        "Average amount per city": "by city:\nOslo: 605.25\nNew York: 30.25",
        "What share of sales are open?": "75%",
        "How many sales are not open?": "where status is not open is 1.",
        "How many sales have status != closed?": "is 3.",
        "What share of Oslo sales are open?": "1 of 2 where city is Oslo, or 50%",
        "How many sales are closed?": "where status is closed is 1.",
        "How many sales were made on 2024-03-05?": "The number of rows where made is on",
        "How many sales were made after March 2024?": "is after 2024-03 is 1.",
        "Highest amount per city": "Oslo: 1,200.5\nNew York: 30.25",
        "Which sale has the lowest amount?": "sale_id: 2,",
        "Which city has the fewest closed sales?": "Porto: 0\nNew York: 0",
        "How many sales were made in March?": None,
        "How many sales were made?": None,
        "What is the highest status?": None,
        "How many sales mention a card from Oslo?": None,
    }
    with model_server(lambda request: "7") as server:
        async with local.connect() as client:
            for question, answer in answers.items():
                result = await client.ask(question, text={"s.csv": SALES}, model=server.spec())
                if answer:
                    assert answer in result.answer
                else:
                    assert (result.answer, "--root" in result.error) == (None, True)
    assert not server.requests


async def test_examples_give_the_labels_and_are_shown_to_a_larger_model(local):
    (path := local.folder / "e.csv").write_text("\ufeffText,Label\nit broke,bug\npay,billing\nx,\n")
    given = {"text": {"t.csv": "body\nit crashed\n"}, "examples": path}
    with model_server(lambda request: "bug") as server:
        result = await local.ask("Which team?", model=server.spec(), **given)
        assert result.answer["counts"] == {"billing": 0, "bug": 1}
        assert '"it broke": bug\n"pay": billing' in server.requests[0].prompt
        with pytest.raises(UsageError, match="'billing', which --labels lacks"):
            await local.ask("Which team?", model=server.spec(), labels="bug,other", **given)
        path.write_text("text,team\nit broke,bug\n")
        with pytest.raises(UsageError, match="needs a table with a column 'label'"):
            await local.ask("Which team?", model=server.spec(), **given)


async def test_the_embedded_models_do_not_answer_of_another_name_or_deny_a_table(local):
    notes = "The budget of project Heron is 500 euros."
    with model_server(lambda request: "-9" if "Porto" in request.prompt else "5") as server:
        models = [server.spec(), server.spec("tool:relevance")]
        for name, answer in (("Heron", notes), ("Stork", None)):
            result = await local.ask(f"What is the budget of {name}?", text=notes, model=models)
            assert (result.status, result.answer) == ("complete", answer)
        for question in ("When was the last sale made?", "Who has not paid in Porto?"):
            result = await local.ask(question, text={"s.csv": SALES}, model=models)
            assert "needs a root model" in result.error


@pytest.mark.parametrize(
    ("question", "fields"),
    [
        ("Extract the issuer, date and total", ["issuer", "date", "total"]),
        ("Pull out the invoice number from each file.", ["invoice number"]),
        ("What are the tenant, address, and rent of each lease?", ["tenant", "address", "rent"]),
        ("What is the date and time of the meeting?", []),
        ("Extract names, dates and amounts", []),
        ("Extract the termination clause", []),
        ("Extract what the tenant must do", []),
        ("What is the purpose of each step?", []),
    ],
)
def test_a_question_may_name_the_fields_of_each_file(question, fields):
    assert list((schema_named_in(question) or {"properties": ()})["properties"]) == fields


async def test_fields_that_the_question_names_need_no_schema(local):
    def reply(request):
        return json.dumps({"total": [{"quote": "Total: 12.50", "value": 12.5}], "issuer": []})

    with model_server(reply) as server:
        given = {"text": {"a.txt": "Total: 12.50"}, "model": server.spec()}
        for question, program in (
            ("Extract the issuer and total", None),
            ("issuer, total", "fields"),
        ):
            [record] = (await local.ask(question, program=program, **given)).answer["records"]
            assert (record["issuer"], record["total"]) == (None, 12.5)


async def test_rows_are_listed_exactly_and_the_embedded_models_decline_the_rest(local):
    listed = {
        "Which sales are still open?": "134",
        "Can you show open sales from Oslo?": "1",
        "Closed sales": "2",
        "List the sales with an amount over 20": "14",
        "Which sales mention Porto?": "3",
        "Are there any closed sales in Porto?": "",
    }
    declined = ("Which sales have a note?", "Which sales contain cards?", "Show late Oslo sales")
    with model_server(lambda request: "5") as server:
        given = {"text": {"s.csv": SALES}, "model": [server.spec(), server.spec("tool:relevance")]}
        async with local.connect() as client:
            for question, ids in listed.items():
                result = await client.ask(question, **given)
                lines = result.answer.splitlines()
                assert (result.status, "".join(line[0] for line in lines[2:])) == ("complete", ids)
                assert "".join(row["sale_id"] for row in result.rows) == ids
            assert not server.requests
            for question in ("What is the amount in Oslo?", "How much did Oslo get?"):
                assert (await client.ask(question, program="compute", **given)).answer is None
            for question in declined:
                assert "--program filter" in (await client.ask(question, **given)).error


async def test_a_column_s_name_may_have_a_plus_or_hold_another_s(local):
    text = {
        "a+b.csv": "team,+/-,65+,played+,fee,late fee,fee paid\n"
        "Ash,4,7,2024-01-02,10,1,6\nElm,-2,1,2025-01-02,20,5,3\n"
    }
    answers = {
        "How many rows have team Ash?": "where team is Ash is 1.",
        "How many rows have 65+ over 3?": "where 65+ is over 3 is 1.",
        "How many rows have played+ in 2025?": "where played+ is in 2025 is 1.",
        "How many rows have a late fee over 3?": "where late fee is over 3 is 1.",
        "What is the total fee paid?": "The total fee paid is 9.",
    }
    with model_server(lambda request: "7") as server:
        async with local.connect() as client:
            for question, answer in answers.items():
                given = {"text": text, "model": server.spec(), "program": "compute"}
                result = await client.ask(question, **given)
                assert (result.answer or result.error).endswith(answer)


async def test_a_larger_model_lists_the_rows_that_are_not_computed(local):
    with model_server(lambda request: "Sale 2 [P1]") as server:
        result = await local.ask(
            "Which sales were late?", text={"s.csv": SALES}, model=server.spec()
        )
    assert (result.status, result.answer) == ("complete", "Sale 2")


async def test_with_no_root_the_answer_fits_the_schema(local):
    def reply(request):
        return '{"euros": 500}' if "as JSON" in request.prompt else "500 euros [P1]"

    schema = {"type": "object", "properties": {"euros": {"type": "integer"}}}
    with model_server(reply) as server:
        given = {"text": "The budget is 500 euros.", "model": server.spec(), "schema": schema}
        assert (await local.ask("What is the budget?", **given)).answer == {"euros": 500}


async def test_the_embedded_models_do_not_pass_off_what_they_cannot_do(local):
    sent, moved = "The kiln will come on 14 May.", "The kiln is now due on 21 May."
    text = {"a": f"Subject: Kiln\n\n{sent}", "b": f"Subject: Re: Kiln\n\n{moved}\n\n> {sent}"}

    def reply(request):
        return sent if "one short sentence" in request.prompt else "5"

    with model_server(reply) as server:
        given = {"text": text, "model": [server.spec(), server.spec("tool:relevance")]}
        async with local.connect() as client:
            assert moved in (await client.ask("When will the kiln come?", **given)).answer
            result = await client.ask("Summarise this", **given)
            assert (result.status, result.answer) == ("partial", f"- {sent} (a)\n- {moved} (b)")
            for question, program in ("Extract all dates", None), ("day, month, year", "extract"):
                result = await client.ask(question, program=program, **given)
                assert "--program fields" in result.error
