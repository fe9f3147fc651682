"""Reads the YAML files that configure a task."""

from pathlib import Path
from typing import Any, BinaryIO, ClassVar, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from .errors import ConfigError

SIZE_LIMIT = 1 << 20
VALUE_LIMIT = 100_000  # with its aliases expanded

Model = TypeVar("Model", bound=BaseModel)


class _Loader(yaml.SafeLoader):
    """Leaves scalars as they were typed: YAML 1.1 would turn `no` into False, and `3.10` into 3.1."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def __init__(self, stream: BinaryIO) -> None:
        super().__init__(stream)
        self._count = 0
        self._sizes: dict[yaml.Node, int] = {}

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        """Counts values as they are read, since building them is what aliases and merges make costly."""
        before = self._count
        is_alias = self.check_event(yaml.AliasEvent)
        node = super().compose_node(parent, index)
        if is_alias:
            self._count += self._sizes.get(node, VALUE_LIMIT + 1)  # one with no size yet contains itself
        else:
            is_key = parent is not None and index is None
            self._count += not is_key
            self._sizes[node] = max(1, self._count - before)
        if self._count > VALUE_LIMIT:
            raise ConfigError(f"it has more than {VALUE_LIMIT} values")
        return node

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        """Before merges, which may override a key."""
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode) or key.value in seen:
                raise yaml.MarkedYAMLError(problem="a repeated or compound key", problem_mark=key.start_mark)
            seen.add(key.value)
        return node


def read_document(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            if len(file.read(SIZE_LIMIT + 1)) > SIZE_LIMIT:
                raise ConfigError("it is larger than 1 MiB")
            file.seek(0)
            document = yaml.load(file, _Loader)
    except OSError as error:
        raise ConfigError(error.strerror) from None
    except (yaml.YAMLError, RecursionError) as error:
        raise ConfigError(str(error)) from None
    if not isinstance(document, dict | None):
        raise ConfigError("it must be a mapping of keys to values")
    return document or {}


def validate(model: type[Model], value: object, where: str = "", unknown: str = "no such key") -> Model:
    """Names each key that is at fault."""
    try:
        return model.model_validate(value)
    except ValidationError as error:
        faults = []
        for fault in error.errors():
            key = ".".join(str(part) for part in (where, *fault["loc"]) if part != "")
            reason = fault["msg"].removeprefix("Value error, ")
            faults.append(f"{key}: {unknown if fault['type'] == 'extra_forbidden' else reason}".lstrip(": "))
        raise ConfigError("; ".join(faults)) from None
