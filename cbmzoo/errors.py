"""The errors that users see, and the wording that their messages share."""

import unicodedata
from collections.abc import Iterable, Sequence
from difflib import get_close_matches


class CbmzooError(Exception):
    """Reports a problem that the user can fix. The message names the cause and the remedy."""


class WriteError(CbmzooError, OSError):
    """Reports that a file could not be written, with the system's error number and reason."""

    def __init__(self, number: int | None, reason: str | None, message: str = "") -> None:
        super().__init__(number, reason)
        self.message = message

    def __str__(self) -> str:
        return self.message


class NoMapsError(CbmzooError):
    """Reports that a model cannot have heat maps."""

    def __str__(self) -> str:
        return (
            "This model's backbone offers no feature maps, so it cannot show where it sees a "
            "concept. A timm model with pooling=stages does."
        )


def fold_text(text: str) -> str:
    """Normalises letter case, character width and spacing, so that names can be compared."""
    return " ".join(unicodedata.normalize("NFKC", text).split()).casefold()


def quoted(names: Sequence[str], most: int = 20) -> str:
    shown = ", ".join(f"'{name}'" for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def unknown_name(kind: str, name: str, valid: Iterable[str], where: str = "") -> CbmzooError:
    """An error that offers the valid names nearest to a mistyped one."""
    folded = {fold_text(candidate): candidate for candidate in valid}
    wanted = fold_text(name)
    close = get_close_matches(wanted, folded, n=3, cutoff=0.6)
    containing = [key for key in folded if len(wanted) > 2 and wanted in key]
    nearest = [folded[key] for key in dict.fromkeys(close + containing)][:5]
    message = f"Unknown {kind} '{name}'{f' {where}' if where else ''}."
    if nearest:
        message += f" Did you mean {quoted(nearest)}?"
    if folded and (not nearest or len(nearest) < len(folded) <= 8):
        message += f" Valid: {quoted(list(folded.values()))}."
    return CbmzooError(message)


def find_name(kind: str, name: str, valid: Sequence[str], where: str = "") -> int:
    """The position of `name` in `valid`. Case and spacing count only if they tell names apart."""
    if name in valid:
        return valid.index(name)
    matches = [i for i, candidate in enumerate(valid) if fold_text(candidate) == fold_text(name)]
    if len(matches) != 1:
        raise unknown_name(kind, name, valid, where)
    return matches[0]


def missing_extra(purpose: str, extra: str) -> CbmzooError:
    return CbmzooError(
        f"{purpose} needs the '{extra}' extra. In the cbmzoo folder, run: pip install '.[{extra}]'"
    )
