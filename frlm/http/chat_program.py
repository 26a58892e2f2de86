"""The program for a chat that is a plain conversation, or wants JSON. It runs in a sandbox."""

import json

from frlm.env import FINAL, arguments, files, llm_query, query, rlm_query

IS_CONVERSATION = False  # `chat.py` sets it when the other messages are no text to search

RESTATE = """Question: {}

Answer: {}

Give that answer as JSON, and add no facts to it."""
REPLY = """Reply as the assistant to the last message of this conversation.

{}

user: {}"""

schema = arguments["schema"]
if not files:
    FINAL(llm_query(query, schema=schema))
shape = f"\n\nThe answer is to fill in this JSON Schema: {json.dumps(schema)}" if schema else ""
found = rlm_query(query + shape)
if found is None and IS_CONVERSATION:
    earlier = "\n\n".join(f"{name.partition('-')[2]}: {text}" for name, text in files.items())
    FINAL(llm_query(REPLY.format(earlier, query), schema=schema))
if found is None or not schema:
    FINAL(found)
FINAL(llm_query(RESTATE.format(query, json.dumps(found, ensure_ascii=False)), schema=schema))
