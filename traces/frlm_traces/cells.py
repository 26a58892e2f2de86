"""The cells that each of a run's sessions ran, and how it ended."""

from msgspec import Struct, field

from frlm_traces.spans import Spans, StoredSpan


class RecordedSession(Struct):
    """Its last attempt. One that was resumed, or that lost its sandbox, began again at cell 1."""

    # Each with the number of the root turn that wrote it, or 0.
    cells: list[tuple[StoredSpan, int]] = field(default_factory=list)
    done: StoredSpan | None = None

    def lasting(self, spans: Spans) -> list[StoredSpan]:
        """The cells that made its variables: those of its last sandbox that ended by themselves."""
        cells: list[StoredSpan] = []
        for cell, _ in self.cells:
            if "clock" not in cell.payloads and cell.error != "cancelled":
                cells.clear()
            elif "clock" in cell.payloads and "CellTimeout" not in (
                spans.text(cell, "error") or ""
            ):
                cells.append(cell)
        return cells


def recorded_sessions(spans: Spans, run_number: int) -> dict[str, RecordedSession]:
    """By path, which is "" for the top session."""
    by_path: dict[str, RecordedSession] = {}
    by_span: dict[int | None, RecordedSession] = {}
    turns: dict[int | None, int] = {}
    for span in spans.named(run_number, "Run.Init", "Run.Decode", "Env.Exec", "Run.Done"):
        if span.name == "Run.Init":
            by_span[span.id] = by_path[span.attributes.get("frlm.path", "")] = RecordedSession()
        elif span.name == "Run.Decode":
            turns[span.id] = span.attributes.get("frlm.turn", 0)
        elif session := by_span.get(span.parent):
            if span.name == "Run.Done":
                session.done = span
                continue
            if span.attributes["frlm.file"] == "<cell 1>":
                session.cells.clear()
            session.cells.append((span, turns.get(span.cause, 0)))
    return by_path
