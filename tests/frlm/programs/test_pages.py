"""A fragment's page goes wherever the fragment does."""

from reportlab.pdfgen.canvas import Canvas

from tests.support.model_server import error, model_server

PROGRAM = """
llm_query_batched([("Refuse", chunks()[0])])
FINAL(rlm_query("When does the lease end?", context=chunks()[1]))
"""


async def test_a_child_run_and_a_gap_name_the_page(local):
    canvas = Canvas(str(path := local.folder / "lease.pdf"))
    for line in ("The rent is due monthly.", "The lease ends in May."):
        canvas.drawString(50, 700, line)
        canvas.showPage()
    canvas.save()
    with model_server(lambda r: error(400) if "Refuse" in r.prompt else "In May [P1]") as server:
        result = await local.run(PROGRAM, path, model=server.spec())
    assert [(each.page, each.quote) for each in result.sources] == [(2, "The lease ends in May.")]
    assert result.gaps[0].what.endswith("lease.pdf page 1")
