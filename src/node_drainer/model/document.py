"""The base of everything that is stored as JSON in a cluster."""

import ast
import inspect
from itertools import pairwise
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel


def _describe(schema: dict[str, Any], model: type) -> None:
    """Gives each field its docstring. pydantic's own option would read them all at every cold start."""
    for base in (base for base in reversed(model.__mro__) if base not in BaseModel.__mro__):
        for pair in pairwise(ast.iter_child_nodes(ast.parse(inspect.getsource(base)).body[0])):
            match pair:
                case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(words)):
                    schema["properties"][to_camel(name)]["description"] = words


class Document(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        alias_generator=to_camel,
        validate_by_name=True,
        serialize_by_alias=True,
        json_schema_extra=_describe,
        defer_build=True,
    )

    def replace(self, **changes: object) -> Self:
        return self.model_copy(update=changes)


def checked(rule: str, message: str) -> Any:
    """A CEL rule for the API server, as an annotation on a field's type."""
    return Field(json_schema_extra={"x-kubernetes-validations": [{"rule": rule, "message": message}]})
