"""A result as HTML, for a notebook. It sets no text colour, so that it suits any theme."""

import json

import jinja2

from frlm.cli.report import place, totals
from frlm.cli.terminal import inert, one_line
from frlm.remarks import remarks
from frlm.result import Result

MAX_TEXT_CHARS = 10_000
MAX_LISTED = 20
_COLOURS = {"complete": "#2e9e5b", "partial": "#d99400", "failed": "#d64545"}

# The classes keep MathJax 2 and 3 from reading two dollar signs as a formula.
_TEMPLATE = """
{% set cell = "text-align:left;vertical-align:top;overflow-wrap:anywhere;padding:2px 16px 2px 0" %}
{% macro block(text, field, font) %}
<div style="white-space:pre-wrap;overflow-wrap:anywhere;max-height:28em;overflow:auto;margin:8px 0;
font-family:{{ font }}">{{ inert(text[:most_chars]) }}</div>
{% if text|length > most_chars %}
{{ more(text|length - most_chars, "characters", field) }}
{% endif %}
{% endmacro %}
{% macro more(count, what, field) %}
<div style="opacity:.7">… and {{ "{:,}".format(count) }} more {{ what }} in .{{ field }}</div>
{% endmacro %}
{% macro listing(title, field, rows) %}
{% if rows %}
<details open style="margin:8px 0"><summary>{{ title }}</summary>
<table style="margin:4px 0;table-layout:auto">
{% for left, right in rows %}
<tr><td style="{{ cell }};min-width:18em">{{ left }}</td>
<td style="{{ cell }}">{{ right }}</td></tr>
{% endfor %}
</table>
{% if result[field]|length > rows|length %}
{{ more(result[field]|length - rows|length, field, field) }}
{% endif %}
</details>
{% endif %}
{% endmacro %}
<div class="tex2jax_ignore mathjax_ignore"
style="border-left:4px solid {{ colour }};padding:2px 12px">
<div><b>{{ result.status|capitalize }}</b>
{%- if result.stopped_by %}, stopped by {{ one_line(result.stopped_by, 80) }}{% endif %}
{%- if result.sample %}, on a random sample of at most {{ result.sample }}{% endif %}
<span style="opacity:.7"> · {{ totals }} · run {{ result.run }}</span></div>
{% if result.answer is string %}{{ block(result.answer, "answer", "inherit") }}
{% elif result.answer is not none %}{{ block(as_json, "answer", "monospace") }}
{% elif not result.error %}<div style="margin:8px 0"><i>No answer.</i></div>
{% endif %}
{% if result.error %}{{ block(result.error, "error", "monospace") }}{% endif %}
{% for remark in remarks %}<div style="margin:4px 0;overflow-wrap:anywhere">{{ remark }}</div>
{% endfor %}
{{ listing("Missing", "gaps", gaps) }}
{{ listing("Sources", "sources", sources) }}
</div>
"""


def as_html(result: Result) -> str:
    template = jinja2.Environment(autoescape=True, trim_blocks=True).from_string(_TEMPLATE)
    return template.render(
        result=result,
        colour=_COLOURS[result.status],
        totals=", ".join(totals(result)),
        as_json=json.dumps(result.answer, indent=2, ensure_ascii=False),
        gaps=[(one_line(g.what, 200), one_line(g.why, 400)) for g in result.gaps[:MAX_LISTED]],
        sources=[(place(s), one_line(s.quote or "", 400)) for s in result.sources[:MAX_LISTED]],
        remarks=remarks(result),
        most_chars=MAX_TEXT_CHARS,
        inert=inert,
        one_line=one_line,
    )
