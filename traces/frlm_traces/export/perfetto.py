"""A run in Chrome's trace event format, which Perfetto opens.

The conductor and each worker are a process. Slices on one thread must nest, so work that overlaps
takes as many threads as it needs.
"""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import IO, Any

from msgspec import json

from frlm_traces.catalog import Entry
from frlm_traces.spans import Spans
from frlm_traces.store import Store


@dataclass
class _Process:
    pid: int
    stacks: list[list[tuple[int, int]]] = field(default_factory=list)  # by thread: (span, end)
    free_at: list[tuple[int, int]] = field(default_factory=list)  # a heap of (time, thread)
    threads: dict[int | None, int] = field(default_factory=dict)  # by span

    def place(self, span: int, parent: int | None, start_us: int, end_us: int) -> int:
        """Spans come in the order of their starts."""
        thread = self.threads.get(parent)
        stack = [] if thread is None else self.stacks[thread]
        while stack and stack[-1][1] <= start_us:
            stack.pop()
        if thread is None or not (stack and stack[-1][0] == parent and end_us <= stack[-1][1]):
            if self.free_at and self.free_at[0][0] <= start_us:
                thread = heapq.heappop(self.free_at)[1]
                self.stacks[thread].clear()
            else:
                thread = len(self.stacks)
                self.stacks.append([])
            heapq.heappush(self.free_at, (end_us, thread))
        self.stacks[thread].append((span, end_us))
        self.threads[span] = thread
        return thread


def write_perfetto(store: Store, entry: Entry, file: IO[bytes]) -> None:
    file.write(b'{"displayTimeUnit":"ms","traceEvents":[\n')
    for index, event in enumerate(_events(Spans(store), entry.number)):
        file.write(b",\n" * bool(index) + json.encode(event))
    file.write(b"\n]}\n")


def _events(spans: Spans, run_number: int) -> Iterator[dict[str, Any]]:
    processes: dict[str, _Process] = {}
    first_ns = start_us = 0
    for span in spans.of_run(run_number):
        first_ns = first_ns or span.start_ns
        start_us = max(start_us, (span.start_ns - first_ns) // 1000)  # a clock may step back
        end_us = max(start_us + 1, ((span.end_ns or 0) - first_ns) // 1000)
        name = "conductor"
        if span.name == "SubQuery.Execute":
            name = f"worker {span.attributes['frlm.worker.name']}"
        if name not in processes:
            pid = len(processes) + 1
            processes[name] = _Process(pid)
            yield {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}}
        process = processes[name]
        figures = {"span": span.id, "parent": span.parent, "error": span.error, **span.attributes}
        yield {
            "ph": "X",
            "name": span.name,
            "cat": span.name.partition(".")[0],
            "ts": start_us,
            "dur": end_us - start_us,
            "pid": process.pid,
            # Perfetto takes a thread's id to be unique among all processes.
            "tid": process.pid << 20 | process.place(span.id, span.parent, start_us, end_us),
            "args": {name: value for name, value in figures.items() if value is not None},
        }
