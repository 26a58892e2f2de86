"""What to try instead, for the errors that roots often make."""

import re

_IMPORTS = {
    "pd": "import pandas as pd",
    "np": "import numpy as np",
    "plt": "import matplotlib.pyplot as plt",
    "Counter": "from collections import Counter",
    "defaultdict": "from collections import defaultdict",
    **{name: f"import {name}" for name in ("re", "json", "math", "csv", "io", "itertools", "ast")},
}
_HINTS = {
    **{
        f"name '{name}' is not defined": f"Write `{line}` first." for name, line in _IMPORTS.items()
    },
    r"'(await|async \w+)' outside|asyncio\.run": (
        "Every function here is synchronous, so leave out `await`. llm_query_batched is parallel."
    ),
    r"^(FileNotFound|Permission|IsADirectory)Error": (
        "The user's files are not on disk here, and no program can be started. A file's text is "
        "files[name], and a table is pd.DataFrame(rows())."
    ),
    r"No module named 'matplotlib": "It is not installed. Write a chart as SVG text instead.",
    r"^ModuleNotFoundError": (
        "Nothing can be installed. Use the standard library, numpy and pandas."
    ),
    r"'function' object (is not|has no)|type 'function'": (
        "If that is a predefined name, such as rows or chunks, call it, and keep its result "
        "under another name."
    ),
    r"^KeyError: '[^']*(/|\.\w{2,4}')": "The keys of `files` are whole names: print a few.",
    r"too_long": "Ask about smaller pieces, such as those of chunks().",
}


def hint_for(error: str) -> str | None:
    last_line = error.strip().rpartition("\n")[2][:1000]
    return next((hint for sign, hint in _HINTS.items() if re.search(sign, last_line)), None)
