"""One attempt at a server whose API has a single maker, so that its fields are known.

Only a schema is in doubt. If the server turns one down, the request goes again without it; no
model ran, so that is still one attempt.
"""

import re
from abc import ABC, abstractmethod
from collections import deque
from typing import Any, ClassVar

import msgspec

from frlm_protocol.calls import Kind, ModelInfo, Outcome, Request
from frlm_worker.models.remote.faults import ErrorBody, rejected, unreachable
from frlm_worker.models.remote.http import Broken, Client, Unreachable
from frlm_worker.models.remote.replies import Completion
from frlm_worker.models.remote.schemas import REMEMBERED_SCHEMAS, read_schema

_ABOUT_THE_SCHEMA = re.compile(r"schema|grammar|output_config|\bformat\b")


class NativeBackend(ABC):
    path: ClassVar[str]
    completion: ClassVar[type[Completion]]
    schema_refusals: ClassVar[tuple[Kind, ...]] = (Kind.REFUSED,)  # how it turns a schema down

    def __init__(self, client: Client, info: ModelInfo) -> None:
        self.info = info
        self._client = client
        self._unwanted_schemas: deque[str | None] = deque(maxlen=REMEMBERED_SCHEMAS)

    @abstractmethod
    def _body(self, request: Request) -> dict[str, Any]: ...

    @abstractmethod
    def _enforcing(self, schema: dict[str, Any]) -> dict[str, Any]:
        """The fields that hold a reply to this schema; none, if the server cannot."""

    async def complete(self, request: Request) -> Outcome:
        server = self._client.server
        completion = self.completion(server, request)
        schema = None if request.schema in self._unwanted_schemas else read_schema(request.schema)
        enforcing = self._enforcing(schema) if schema else {}
        turned_down = False
        try:
            while True:
                body = msgspec.json.encode(self._body(request) | ({} if turned_down else enforcing))
                with await self._client.request(server.path + self.path, body) as response:
                    if response.status == 200:
                        if turned_down and request.schema not in self._unwanted_schemas:
                            self._unwanted_schemas.append(request.schema)
                        return await completion.gather(response)
                    error = ErrorBody.read(await response.read())
                failure = rejected(server, response.status, response.headers, error)
                suspect = enforcing and failure.kind in self.schema_refusals
                if turned_down or not (suspect and _ABOUT_THE_SCHEMA.search(error.text)):
                    return failure
                turned_down = True
        except Unreachable as cause:
            return unreachable(server, cause)
        except Broken as cause:
            return completion.unanswered(cause)
