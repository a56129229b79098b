"""Results that are typed for Python and plain for JSON."""

import inspect
import typing
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Self, dataclass_transform, get_type_hints


@dataclass_transform(kw_only_default=True)
class Record(dict[str, Any]):
    """A dictionary with declared keys, which are attributes too: `scores.n` is `scores["n"]`."""

    _keys: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        cls._keys = (*cls._keys, *inspect.get_annotations(cls))

    def __init__(self, **values: Any) -> None:
        if values.keys() != set(self._keys):
            raise TypeError(f"{type(self).__name__} takes {self._keys}, not {tuple(values)}")
        super().__init__({key: values[key] for key in self._keys})

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> Self:
        """Reads a saved record."""
        hints = get_type_hints(cls)
        return cls(**{key: _typed(values.get(key), hints.get(key)) for key in cls._keys})

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name not in self._keys:
                raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")
            return self[name]


def _typed(value: Any, kind: Any) -> Any:
    """Makes a record of each dictionary in `value` that `kind` declares as one."""
    if not isinstance(value, dict):
        return value
    if typing.get_origin(kind) is dict:
        return {key: _typed(item, typing.get_args(kind)[1]) for key, item in value.items()}
    records = [part for part in (kind, *typing.get_args(kind)) if hasattr(part, "from_json")]
    return records[0].from_json(value) if records else value
