"""A call to `tool:names`, which finds people's names.

The prompt is the texts, with a NUL between each two. The reply has a JSON list for each text, of
the words in it that are a part of a name.
"""

from msgspec import Struct

from frlm_protocol.calls import TOOL_PREFIX

NAMES = f"{TOOL_PREFIX}names"
SEPARATOR = "\0"


class NameWord(Struct, frozen=True, array_like=True, gc=False):
    start: int  # in characters
    end: int
    everyday: bool = False  # in lower case it is a common word, as "Mark" and "Rose" are
