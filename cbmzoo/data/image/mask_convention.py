"""Which of a mask's values are the lesion. A table decides that once, from all its masks."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Self

from cbmzoo._helpers.options import Options
from cbmzoo._helpers.text import counted
from cbmzoo.data.image.mask_values import LARGEST_SMALL_LABEL, MaskFacts, level_name

_IGNORE_CODES = (255, 65535)
_MOST_NAMED = 12


class MaskConvention(Options):
    background: float = 0
    lesion: tuple[float, ...] = ()
    ignored: tuple[float, ...] = ()
    """Codes for "ignore" in a map of labels. They are not part of the lesion."""

    @classmethod
    def from_masks(cls, masks: Sequence[MaskFacts]) -> Self:
        """The convention that these masks share. A value that only a few have is not part of it."""
        masks = [mask for mask in masks if len(mask.levels) > 1]
        if not masks:
            return cls()
        labels = [_labels(mask.levels) for mask in masks]
        on_dark, on_bright = (
            sum(mask.surround == values[end] for mask, values in zip(masks, labels, strict=True))
            for end in (0, -1)
        )
        is_inverted = on_bright > max(on_dark, len(masks) / 4)
        backgrounds = Counter(values[-1 if is_inverted else 0] for values in labels)
        background = max(sorted(backgrounds), key=backgrounds.__getitem__)
        as_label = Counter(value for values in labels for value in values if value != background)
        as_code = Counter(value for mask in masks for value in _ignore_codes(mask.levels))
        enough = min(len(masks), max(2, len(masks) / 20), 10)
        ignored = {value for value, n in as_code.items() if n >= max(enough, as_label[value])}
        lesion = {value for value, n in as_label.items() if n >= enough} - ignored
        # Where lesions are numbered 1, 2 and so on, few masks reach the highest numbers.
        for value in sorted(as_label):
            if {value - 1, value - 2} <= lesion:
                lesion.add(value)
        return cls(
            background=background, lesion=tuple(sorted(lesion)), ignored=tuple(sorted(ignored))
        )

    @property
    def is_plain(self) -> bool:
        """Whether there is one value for the lesion, on a background of 0."""
        return self.background == 0 and len(self.lesion) == 1 and not self.ignored

    def lesion_levels(self, mask: MaskFacts, *, in_table: bool = True) -> list[float]:
        """The levels that mark the lesion in a mask. Raises ValueError if they are unclear."""
        if len(mask.levels) == 1:
            how = "is empty" if mask.levels[0] == 0 else "has one colour throughout"
            raise ValueError(f"{how}. Mark the lesion in it, or leave the mask out for this case.")
        if self._explains(mask, in_table=in_table):
            return [level for level in mask.levels if level in self.lesion]
        if len(mask.levels) == 2:
            dark, bright = mask.levels
            return [dark if mask.surround == bright else bright]
        whose = "this table's masks" if in_table else "the masks that the model was trained on"
        raise ValueError(
            f"has the values {_level_list(mask.levels)}, and it is unclear which are the lesion. "
            f"In {whose}, {self._in_words()}. Save it with two values: 0, and 255 for the lesion."
        )

    def note(self, masks: Sequence[MaskFacts]) -> str:
        """Says how these masks of a table are read."""
        in_alpha = 2 * sum(mask.is_transparency for mask in masks) > len(masks)
        where = "the masks' alpha channel" if in_alpha else "the masks"
        note = f"In {where}, {self._in_words()}."
        if others := sum(len(mask.levels) == 2 and not self._explains(mask) for mask in masks):
            note += (
                f" Saved another way, with two values: {counted(others, 'mask')}. There the "
                "brighter is the lesion, unless it surrounds the darker."
            )
        return note

    def _explains(self, mask: MaskFacts, *, in_table: bool = True) -> bool:
        labels = _labels(mask.levels)
        if not (
            set(labels) <= {self.background, *self.lesion}
            and set(mask.levels) - set(labels) <= set(self.ignored)
            and (self.background in labels or len(mask.levels) > 2)
        ):
            return False
        # Nobody draws on a background of 1, so such a lesion may cover the whole rim.
        if (self.background, mask.levels) == (0, (0, 1)):
            return True
        # A lone mask has no table to show that it was saved as the training masks were.
        is_reversed = mask.surround in self.lesion and (mask.is_enclosed or not in_table)
        return not is_reversed

    def _in_words(self) -> str:
        words = f"the background is {level_name(self.background)}"
        words += f" and the lesion is {_level_list(self.lesion)}" if self.lesion else ""
        return f"{words}, with {_level_list(self.ignored)} ignored" if self.ignored else words


def _labels(levels: Sequence[float]) -> list[float]:
    """The levels without codes: those far above a map's small labels, and those below its 0."""
    labels = list(levels)
    if len(labels) > 2 and 0 in labels[:-1]:
        labels = [level for level in labels if level >= 0]
    is_small = len(labels) > 2 and 1 <= labels[-2] <= LARGEST_SMALL_LABEL
    return labels[:-1] if is_small and labels[-1] > 4 * LARGEST_SMALL_LABEL else labels


def _ignore_codes(levels: Sequence[float]) -> list[float]:
    """The codes that are known to mean "ignore". What any other means is unclear."""
    codes = set(levels) - set(_labels(levels))
    return [code for code in codes if code < 0 or code in _IGNORE_CODES]


def _level_list(levels: Iterable[float]) -> str:
    names = list(map(level_name, levels))
    if len(names) > _MOST_NAMED:
        names[_MOST_NAMED - 1 :] = [f"{len(names) - _MOST_NAMED + 1:,} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
