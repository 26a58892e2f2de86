from tests.support.model_server import model_server

PROGRAM = "FINAL(llm_query_batched(['first', 'second: ' + context]))"


async def test_each_cause_is_told_from_the_others(local, trace):
    replies = {}

    def sides(difference):
        return [difference[side]["text"] for side in "ab"]

    with model_server(lambda request: replies.get(request.prompt, request.prompt)) as server:
        async with local.connect() as client:

            async def run(source=PROGRAM, text="one\ntwo", name="m", **options):
                program, model = local.program(source), server.spec(name)
                result = await client.run(program, text=text, model=model, no_cache=True, **options)
                return result.run

            async def against_base(**changes):
                other = await run(**changes)
                trace("diff", base, other)
                return trace.json("diff", base, other)

            base = await run()
            assert (await against_base())["identical"]
            assert "are identical" in trace("diff", base)

            found = await against_base(text="one\n2")
            assert (found["cause"], found["shared_steps"]) == ("input", 1)
            assert found["setup"][0]["what"].endswith("at line 2")
            assert sides(found["step"]) == ["second: one\ntwo", "second: one\n2"]

            found = await against_base(source=PROGRAM.replace("first", "1st"))
            assert (found["cause"], sides(found["step"])) == ("code", ["first", "1st"])

            found = await against_base(max_calls=1)
            assert (found["cause"], found["setup"][0]["what"]) == ("options", "--max-calls")

            replies["first"] = "changed"
            found = await against_base(max_turns=3)
            assert (found["cause"], sides(found["step"])) == ("reply", ["first", "changed"])

            found = await against_base(name="other")
            assert (found["cause"], found["step"]["b"]["model"]) == ("routing", "other")
