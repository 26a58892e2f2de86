"""How many tokens the fragments of `chunks()` really have, against the number asked for.

    python benchmarks/token_counts.py DATA_FOLDER [TOKENIZER_REPO...]

The folder holds xquad/{en,de,ru,zh}.json. The log, table and base64 are made here, from a seed.
Each figure is the largest fragment's count over `max_tokens`: first as frlm cuts, and then when cut
at four bytes a token. A default fragment overflows its window at about 1.55.
"""

import argparse
import base64
import json
import random
import uuid
from pathlib import Path

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from frlm_conductor.contexts.cutting import cut
from frlm_protocol.calls import BYTES_PER_TOKEN

MAX_TOKENS = 2000
TEXT_CHARS = 60_000
# Granite's takes up to three digits a token, as OpenAI's do. SmolLM2's takes one, as Qwen's does.
TOKENIZERS = ["ibm-granite/granite-4.0-350m", "HuggingFaceTB/SmolLM2-135M-Instruct"]


def texts(data: Path) -> dict[str, str]:
    draw = random.Random(0)
    number = draw.randrange
    found = {}
    for language in ("en", "de", "ru", "zh"):
        articles = json.loads((data / f"xquad/{language}.json").read_bytes())
        found[language] = "\n\n".join(p["text"] for each in articles for p in each["paragraphs"])
    found["code"] = Path(argparse.__file__).read_text(encoding="utf-8")
    found["log"] = "".join(
        f"2026-03-{number(1, 29):02}T{number(24):02}:{number(60):02}:07Z 10.0.{number(256)}.4 GET "
        f"/orders/{uuid.UUID(int=draw.getrandbits(128))} 200 {number(900)}ms\n"
        for _ in range(1000)
    )
    found["table"] = "".join(f"{n},{number(10**6) / 100},{number(9999)},EUR\n" for n in range(4000))
    found["base64"] = base64.encodebytes(draw.randbytes(TEXT_CHARS)).decode()
    return {name: text[:TEXT_CHARS] for name, text in found.items()}


def worst(tokenizer: Tokenizer, text: str, max_tokens: int | None) -> float:
    data, most_bytes = text.encode(), MAX_TOKENS * BYTES_PER_TOKEN
    pieces = cut(lambda start, end: data[start:end], 0, len(data), 1, most_bytes, None, max_tokens)
    return max(len(tokenizer.encode(piece.data.decode()).ids) for piece in pieces) / MAX_TOKENS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("tokenizers", nargs="*", default=TOKENIZERS)
    arguments = parser.parse_args()
    for repo in arguments.tokenizers:
        tokenizer = Tokenizer.from_file(hf_hub_download(repo, "tokenizer.json"))
        print(repo)
        for name, text in texts(arguments.data).items():
            now, by_size = (worst(tokenizer, text, most) for most in (MAX_TOKENS, None))
            print(f"  {name:8}{now:6.2f}{by_size:6.2f}")


if __name__ == "__main__":
    main()
