"""Paragraphs and tables in RTF and .doc, which mark only where each cell and row ends."""

from dataclasses import dataclass, field

from frlm_conductor.contexts.readers.pages import notation

BELOW, BESIDE = "below", "beside"  # a cell that is merged into the one above it, or before it


@dataclass
class Flow:
    """The text of the body, or of a note, a box or a header."""

    kind: str = "body"
    done: list[str] = field(default_factory=list)
    line: list[str] = field(default_factory=list)
    after: list[str] = field(default_factory=list)  # notes and boxes, which follow the paragraph
    cell: list[str] = field(default_factory=list)
    cells: list[str] = field(default_factory=list)
    # For each cell of the row, its right edge and whether the cell above or before it covers it.
    edges: list[tuple[int, str]] = field(default_factory=list)
    rows: list[list[tuple[int, str, str]]] = field(default_factory=list)

    def end_paragraph(self, in_table: bool) -> None:
        if not in_table:
            self.end_table()
        (self.cell if in_table else self.done).extend([*self.line, "\n", *self.after])
        self.line, self.after = [], []

    def end_cell(self) -> None:
        self.end_paragraph(True)
        self.cells.append("".join(self.cell))
        self.cell = []

    def end_row(self) -> None:
        edges = self.edges if len(self.edges) >= len(self.cells) else []
        edges = edges or [(at, "") for at in range(len(self.cells))]
        self.rows.append([(*edge, text) for edge, text in zip(edges, self.cells, strict=False)])
        self.cells = []

    def end_table(self) -> None:
        """Rows share no grid, so a cell spans each edge of another row that lies within it."""
        edges = sorted({edge for row in self.rows for edge, _, _ in row})
        is_grid = len(edges) <= 2 * max(map(len, self.rows), default=0)
        columns = {edge: at for at, edge in enumerate(edges, 1)}
        rows: list[list[notation.Cell]] = []
        above: dict[int, tuple[int, int]] = {}
        for row in self.rows:
            cells: list[notation.Cell] = []
            start = 0
            for edge, merge, text in row:
                across = max(1, columns[edge] - start) if is_grid else 1
                if merge == BELOW and start in above:
                    top, index = above[start]
                    rows[top][index] = rows[top][index]._replace(rows=len(rows) - top + 1)
                elif merge == BESIDE and cells:
                    cells[-1] = cells[-1]._replace(columns=cells[-1].columns + across)
                else:
                    above[start] = len(rows), len(cells)
                    cells.append(notation.Cell(text, across))
                start += across
            rows.append(cells)
        self.done.append(notation.table(rows))
        self.rows = []

    def text(self) -> str:
        self.end_table()
        return "".join([*self.done, *self.cells, *self.cell, *self.line, *self.after])
