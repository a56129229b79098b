"""Results that are typed for Python and plain for JSON."""

import inspect
from typing import TYPE_CHECKING, Any, ClassVar, dataclass_transform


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

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name not in self._keys:
                raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")
            return self[name]
