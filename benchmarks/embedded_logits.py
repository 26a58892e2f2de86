"""Compares the embedded runtime's next-token distributions with Transformers' in float32.

    python benchmarks/embedded_logits.py REFERENCE_PYTHON TEXT_FILE MODEL...

REFERENCE_PYTHON is an interpreter that has torch and transformers, which frlm does not need.
The reference tokenises the chat itself, so the template and the tokenizer are checked as well.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import trio

from frlm_protocol.calls import Turn
from frlm_worker.models.local.cache import ensure_built
from frlm_worker.models.local.chat import Chat
from frlm_worker.models.local.manifest import Manifest
from frlm_worker.models.local.network import Network, TokenSpan

TEXT_CHARS = 1500
STEPPED_TOKENS = 16  # the last tokens go in one at a time, as a reply's do

REFERENCE = """
import sys, numpy, torch, transformers
name, text, out = sys.argv[1:]
tokens = transformers.AutoTokenizer.from_pretrained(name).apply_chat_template(
    [{"role": "user", "content": text}], add_generation_prompt=True, return_dict=True
)["input_ids"]
model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
with torch.no_grad():
    logits = model(torch.tensor([tokens]), use_cache=False).logits[0]
numpy.savez(out, tokens=tokens, scores=logits.log_softmax(-1).numpy())
"""


def compare(python: str, name: str, text: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch, "reference.npz")
        subprocess.run([python, "-c", REFERENCE, name, text, out], check=True)
        with np.load(out) as saved:
            expected_tokens, expected = saved["tokens"].tolist(), saved["scores"]

    folder = trio.run(ensure_built, name, lambda *progress: None)
    manifest = Manifest.read(folder)
    tokens = Chat(folder, manifest).encode_turns([Turn("user", text)])
    if tokens != expected_tokens:
        raise SystemExit(f"{name}: the tokens differ from the reference's")
    network = Network(folder, manifest.architecture)
    parts = [tokens[:-STEPPED_TOKENS], *([token] for token in tokens[-STEPPED_TOKENS:])]
    actual = np.concatenate([network.read({0: TokenSpan(part, len(part))})[0] for part in parts])

    divergence = (np.exp(expected) * (expected - actual)).sum(axis=1)
    same_best = expected.argmax(axis=1) == actual.argmax(axis=1)
    following = range(len(tokens) - 1), tokens[1:]
    print(
        f"{name}: {len(tokens)} tokens, all the same; same best token {same_best.mean():.1%}; "
        f"KL mean {divergence.mean():.4f}, largest {divergence.max():.3f}; perplexity "
        f"{np.exp(-actual[following].mean()):.2f} against {np.exp(-expected[following].mean()):.2f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reference_python")
    parser.add_argument("text_file", type=Path)
    parser.add_argument("models", nargs="+")
    arguments = parser.parse_args()
    text = arguments.text_file.read_text(encoding="utf-8")[:TEXT_CHARS]
    for name in arguments.models:
        compare(arguments.reference_python, name, text)


if __name__ == "__main__":
    main()
