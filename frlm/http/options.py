"""The options of a run, as a request gives them."""

from typing import TYPE_CHECKING, Annotated, Any, get_args

from msgspec import Meta, Struct, defstruct
from msgspec.structs import asdict

from frlm.http.bodies import ABSENT, Schema, schema_in
from frlm_protocol.options import Option, all_options

Name = Annotated[str, Meta(min_length=1, max_length=1024)]

# Their shapes in a request. Any other text is held to the length of a name.
_SHAPES = {"labels": (list[Name] | dict[Name, str] | None, None), "schema": (Schema, ABSENT)}


def _field(option: Option) -> tuple[Any, ...]:
    shape = Name if get_args(option.type)[0] == str | None else option.type
    return option.name, *_SHAPES.get(option.name, (shape | None, None))


if TYPE_CHECKING:
    RunOptions = Struct
else:
    RunOptions = defstruct(
        "RunOptions",
        [_field(option) for option in all_options() if option.flag.http],
        namespace={"__doc__": "All that a request may set. Each means what its flag does."},
        forbid_unknown_fields=True,
    )


def keywords(options: RunOptions | None) -> dict[str, Any]:
    given = asdict(options or RunOptions())
    return given | {"schema": schema_in(given["schema"], "options.schema")}
