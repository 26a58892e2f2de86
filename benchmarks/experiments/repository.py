"""Four-way questions about a Python repository. Its syntax trees give the right answers."""

import ast
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from random import Random

from benchmarks.experiments.scoring import Task, choice_score

CHOICES = 4
MAX_TASKS = 20
BASE = "Which class does the class `{}` inherit from?"
RAISES = "Which exception does the function `{}` raise with a raise statement of its own?"


def facts(sources: list[str]) -> list[tuple[str, str, str]]:
    """A question's form, subject and answer, for each name that is defined just once."""
    nodes = []
    for source in sources:
        with suppress(SyntaxError):
            tree = ast.walk(ast.parse(source))
            nodes += [node for node in tree if isinstance(node, ast.ClassDef | ast.FunctionDef)]
    defined, found = Counter(node.name for node in nodes), []
    for node in nodes:
        if isinstance(node, ast.ClassDef):
            form, answers = BASE, node.bases
        else:
            raised = [each.exc for each in ast.walk(node) if isinstance(each, ast.Raise)]
            form, answers = RAISES, [getattr(each, "func", each) for each in raised]
        names = {getattr(answer, "id", "") for answer in answers}
        if defined[node.name] == 1 and len(names) == 1 and min(names)[:1].isupper():
            found.append((form, node.name, min(names)))
    return found


def repository_tasks(folder: Path, random: Random) -> Iterator[Task]:
    names = (path.relative_to(folder) for path in sorted(folder.rglob("*.py")))
    files = {
        str(name): (folder / name).read_text(encoding="utf-8", errors="replace")
        for name in names
        if not any(part.startswith(".") for part in name.parts)
    }
    found = facts(list(files.values()))
    answers = {form: {answer for f, _, answer in found if f == form} for form in (BASE, RAISES)}
    found = [fact for fact in found if len(answers[fact[0]]) >= CHOICES]
    if not found:
        raise SystemExit(f"{folder} has too little Python to ask about; give another --repository")
    for form, subject, right in random.sample(found, min(len(found), MAX_TASKS)):
        choices = sorted([right, *random.sample(sorted(answers[form] - {right}), CHOICES - 1)])
        question = form.format(subject)
        yield Task(
            "Repository",
            f"repository-{subject}",
            f"{question} Answer with just one of: {', '.join(choices)}.",
            files,
            "repository",
            {"question": question, "choices": choices},
            partial(choice_score, right),
        )
