"""Fetches the files that a run saved."""

from frlm.client.orders import exchange, open_line
from frlm.nodes.access import Access
from frlm_protocol import control
from frlm_protocol.runs import RunResult
from frlm_protocol.saved_files import check_file


async def fetch_files(access: Access, result: RunResult) -> dict[str, bytes]:
    files: dict[str, bytes] = {}
    if not result.files:
        return files
    async with open_line(access) as line:
        for number, file in enumerate(result.files):
            # An imported run, or another machine's conductor, could give any name.
            check_file(file.name, file.size_bytes, result.files[:number])
            data = b""
            while len(data) < file.size_bytes:
                order = control.GetFile(result.run, file.name, len(data))
                if not (piece := (await exchange(line, order, control.ExportPiece)).data):
                    break  # a replay's file may differ from the recorded one, which this is
                data += piece
            files[file.name] = data
    return files
