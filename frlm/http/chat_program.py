"""The program for a chat that has no context to read, or wants JSON. It runs in a sandbox."""

import json

from frlm.env import FINAL, arguments, files, llm_query, query, rlm_query

RESTATE = """Question: {}

Answer: {}

Give that answer as JSON, and add no facts to it."""

schema = arguments["schema"]
if not files:
    FINAL(llm_query(query, schema=schema))
found = rlm_query(f"{query}\n\nThe answer is to fill in this JSON Schema: {json.dumps(schema)}")
if found is None:
    FINAL(None)
FINAL(llm_query(RESTATE.format(query, json.dumps(found, ensure_ascii=False)), schema=schema))
