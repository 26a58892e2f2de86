"""Ollama's and Anthropic's APIs for the scripted server: `model_server(dialect=Ollama())`."""

import dataclasses
import json

from tests.support.model_server import count_tokens


class Ollama:
    scheme = "ollama"
    base_path = ""
    chat_path = "/api/chat"

    def routes(self, window_tokens, slots):
        loaded = [{"name": "scripted:latest", "context_length": window_tokens}]
        return {
            "/api/version": {"version": "0.12.6"},
            "/api/ps": {"models": loaded if window_tokens else []},
            "/api/show": {
                "details": {"family": "llama", "quantization_level": "Q4_K_M"},
                "model_info": {"general.architecture": "llama", "llama.context_length": 32_768},
            },
        }

    def admits(self, headers, api_key):
        return headers.get("authorization") == f"Bearer {api_key}"

    def whole(self, request, answer):
        line = self._line(answer.text, answer.reasoning, answer.tool_calls)
        return line | self._end(request, answer)

    def stream(self, request, answer):
        half = len(answer.text) // 2
        lines = [self._line(answer.text[:half], answer.reasoning), self._line(answer.text[half:])]
        lines += [self._line("", calls=[call]) for call in answer.tool_calls]
        if end := self._end(request, answer):
            lines.append(end if answer.error else self._line("") | end)
        return "application/x-ndjson", "".join(f"{json.dumps(line)}\n" for line in lines).encode()

    def _line(self, content, thinking=None, calls=()):
        message = {"role": "assistant", "content": content}
        if calls:
            message["tool_calls"] = [{"function": {"name": n, "arguments": a}} for n, a in calls]
        return {"message": message | ({"thinking": thinking} if thinking else {}), "done": False}

    def _end(self, request, answer):
        if answer.error:
            return {"error": answer.error["message"]}
        if answer.drop or not answer.finish_reason:
            return {}
        read, written = count_tokens(request, answer) or (0, 0)
        counts = {"prompt_eval_count": read, "eval_count": written}
        end = {"done": True, "done_reason": answer.finish_reason}
        return end | {name: count for name, count in counts.items() if count}


class Anthropic:
    scheme = "anthropic"
    base_path = ""
    chat_path = "/v1/messages"

    def routes(self, window_tokens, slots):
        model = {"type": "model", "id": "scripted", "max_tokens": 4096}
        return {"/v1/models/scripted": model | {"max_input_tokens": window_tokens}}

    def admits(self, headers, api_key):
        return headers.get("x-api-key") == api_key

    def whole(self, request, answer):
        if answer.error:
            return {"type": "error", "error": answer.error}
        blocks = {"thinking": answer.reasoning, "text": answer.text}
        reasons = {"stop": "end_turn", "length": "max_tokens", "content_filter": "refusal"}
        counts = count_tokens(request, answer) or ()
        content = [{"type": kind, kind: text} for kind, text in blocks.items() if text]
        for n, (name, given) in enumerate(answer.tool_calls):
            content.append({"type": "tool_use", "id": f"t{n}", "name": name, "input": given})
            reasons["stop"] = "tool_use"
        return {
            "type": "message",
            "id": "m",
            "role": "assistant",
            "model": "scripted",
            "content": content,
            "stop_reason": reasons.get(answer.finish_reason, answer.finish_reason),
            "usage": dict(zip(("input_tokens", "output_tokens"), counts, strict=False))
            | answer.more_usage,
        }

    def stream(self, request, answer):
        message = self.whole(request, dataclasses.replace(answer, error=None))
        usage = message["usage"]
        start = {"content": [], "stop_reason": None, "usage": usage | {"output_tokens": 1}}
        events = [{"type": "message_start", "message": message | start}, {"type": "ping"}]
        for index, block in enumerate(message["content"]):
            kind = block["type"]
            if kind == "tool_use":
                text, empty = json.dumps(block["input"]), {"input": {}}
                pieces = ("", text[:5], text[5:])
                deltas = [{"type": "input_json_delta", "partial_json": each} for each in pieces]
            else:
                deltas, empty = [block | {"type": f"{kind}_delta"}], {kind: ""}
            events += [
                {"type": "content_block_start", "index": index, "content_block": block | empty},
                *({"type": "content_block_delta", "index": index, "delta": d} for d in deltas),
                {"type": "content_block_stop", "index": index},
            ]
        if answer.error:
            events.append({"type": "error", "error": answer.error})
        elif answer.finish_reason and not answer.drop:
            delta = {"stop_reason": message["stop_reason"]}
            events.append({"type": "message_delta", "delta": delta, "usage": usage})
            events.append({"type": "message_stop"})
        return "text/event-stream", self.encode(events)

    @staticmethod
    def encode(events):
        return "".join(f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in events).encode()
