"""Find each tensor's counterpart in the other checkpoint.

Names come before values, so that two layers that have swapped their weights are a difference, and not a renaming.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from twinrun.stored.checkpoint import Checkpoint, Entry
from twinrun.stored.gaps import Gap, blocks, finite, measure

_WRAPPERS = {"module", "_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module"}
_COMMON_ENDING = 64  # an ending such as `weight`, that fits more pairs of names than this, says nothing of any
_CANDIDATES = 4  # of the nearest by their sketches, that are read in full
_NEAR = 0.1  # unrelated tensors are about as far apart as they are large


@dataclass(frozen=True, kw_only=True)
class Match:
    a: str
    b: str
    gap: Gap | None  # None without a common shape
    is_transposed: bool = False


class Pairing:
    """`matches` holds the pairs, and `only_a` and `only_b` the names that are left."""

    def __init__(self, a: Checkpoint, b: Checkpoint, rounding: float) -> None:
        self.a = a
        self.b = b
        self.rounding = rounding
        self.matches: list[Match] = []
        self.tied: list[str] = []  # names that one side stores, and the other leaves to the tensor that they share
        self.only_a = dict.fromkeys(a.entries)
        self.only_b = dict.fromkeys(b.entries)

        self._pair_all((name, name) for name in a.entries)
        self._pair_unwrapped()
        self._pair_by_prefix()
        self._drop_tied()
        self._pair_by_value()
        self._pair_by_prefix()  # which may have had two choices before
        self._drop_tied()
        if len(a.entries) == len(b.entries) == 1:
            self._pair_all(zip(a.entries, b.entries, strict=True))

    def as_stored(self, match: Match) -> Match:
        """Measure a pair of square matrices again, with no transpose."""
        return Match(a=match.a, b=match.b, gap=measure(self.a.read(match.a), self.b.read(match.b), self.rounding))

    def _pair_all(self, pairs: Iterable[tuple[str, str]]) -> None:
        for name_a, name_b in pairs:
            if name_a in self.only_a and name_b in self.only_b:
                self._accept(self._match(name_a, name_b))

    def _accept(self, match: Match) -> None:
        self.matches.append(match)
        del self.only_a[match.a]
        del self.only_b[match.b]

    def _match(self, name_a: str, name_b: str) -> Match:
        a = self.a.read(name_a)
        b = self.b.read(name_b)
        gap = None
        if a.shape == b.shape:
            gap = measure(a, b, self.rounding)
        may_be_transposed = a.ndim == 2 and a.shape == b.shape[::-1]
        if may_be_transposed and (gap is None or (gap.verdict == "different" and gap.max_rel > _NEAR)):
            transposed = measure(a, b.T, self.rounding)
            if gap is None or transposed.verdict != "different" or transposed.max_rel < _NEAR:
                return Match(a=name_a, b=name_b, gap=transposed, is_transposed=True)
        return Match(a=name_a, b=name_b, gap=gap)

    def _pair_unwrapped(self) -> None:
        in_b = {_unwrapped(name): name for name in self.only_b}
        self._pair_all([(name, in_b[_unwrapped(name)]) for name in self.only_a if _unwrapped(name) in in_b])

    def _pair_by_prefix(self) -> None:
        """Pair names that differ in how they begin, as `state_dict.net.fc.bias` and `fc.bias` do."""
        while prefixes := self._likeliest_prefixes():
            prefix_a, prefix_b = prefixes
            names = [name for name in self.only_a if name.startswith(prefix_a)]
            self._pair_all((name, prefix_b + name.removeprefix(prefix_a)) for name in names)

    def _likeliest_prefixes(self) -> tuple[str, str] | None:
        """Return the exchange of prefixes that pairs the most tensors, unless a rival would pair as many."""
        endings_b = _prefixes_by_ending(self.only_b, self.b)
        votes: Counter[tuple[str, str]] = Counter()
        for ending, in_a in _prefixes_by_ending(self.only_a, self.a).items():
            in_b = endings_b.get(ending, [])
            if len(in_a) * len(in_b) <= _COMMON_ENDING:
                votes.update((own, other) for own in in_a for other in in_b if _last_word(own) != _last_word(other))
        most = max(votes.values(), default=0)
        best = [prefixes for prefixes, count in votes.items() if count == most]
        uses_a = Counter(prefix for prefix, _ in best)
        uses_b = Counter(prefix for _, prefix in best)
        return next(((own, other) for own, other in best if uses_a[own] == uses_b[other] == 1), None)

    def _drop_tied(self) -> None:
        """safetensors keeps a tied weight under only one of its names."""
        paired_a = {match.a for match in self.matches}
        paired_b = {match.b for match in self.matches}
        for checkpoint, left, paired in ((self.a, self.only_a, paired_a), (self.b, self.only_b, paired_b)):
            tied = [name for name in left if paired.intersection(checkpoint.tied_to(name))]
            self.tied += tied
            for name in tied:
                del left[name]

    def _pair_by_value(self) -> None:
        """A pair that agrees is taken at once. One that is only near must not take another's exact counterpart."""
        by_shape = defaultdict(list)
        shapes_a = {_any_layout(self.a.entries[name]) for name in self.only_a}
        for name in self.only_b:
            if (shape := _any_layout(self.b.entries[name])) in shapes_a:
                by_shape[shape].append(name)
        sketches = {name: _sketch(self.b, name) for names in by_shape.values() for name in names}
        near = []
        for name in list(self.only_a):
            others = [other for other in by_shape[_any_layout(self.a.entries[name])] if other in self.only_b]
            if not others:
                continue
            distances = np.abs(np.array([sketches[other] for other in others]) - _sketch(self.a, name)).sum(axis=1)
            for index in distances.argsort(kind="stable")[:_CANDIDATES]:
                match = self._match(name, others[index])
                if match.gap and match.gap.verdict != "different":
                    self._accept(match)
                    break
                if match.gap and match.gap.max_rel < _NEAR:
                    near.append((match.gap.max_rel, match.a, match.b))
        self._pair_all((name_a, name_b) for _, name_a, name_b in sorted(near))


def _unwrapped(name: str) -> str:
    return ".".join(word for word in name.split(".") if word not in _WRAPPERS)


def _last_word(prefix: str) -> str:
    return prefix.removesuffix(".").rpartition(".")[2]


def _any_layout(entry: Entry) -> tuple[int, ...]:
    if len(entry.shape) == 2:
        return tuple(sorted(entry.shape))
    return entry.shape


def _prefixes_by_ending(names: Iterable[str], checkpoint: Checkpoint) -> dict[object, list[str]]:
    found: dict[object, list[str]] = defaultdict(list)
    for name in names:
        for cut in _word_starts(name):
            found[name[cut:], _any_layout(checkpoint.entries[name])].append(name[:cut])
    return found


def _word_starts(name: str) -> Iterator[int]:
    yield 0
    yield from (index + 1 for index, character in enumerate(name) if character == ".")


def _sketch(checkpoint: Checkpoint, name: str) -> list[float]:
    """Return three numbers that a transpose keeps, and that a cast hardly moves."""
    parts = blocks(checkpoint.read(name))
    if not parts:
        return [0.0, 0.0, 0.0]
    mean = sum(float(finite(part).abs().sum()) for part in parts) / sum(part.numel() for part in parts)
    return [float(finite(parts[0][0, 0])), float(finite(parts[-1][-1, -1])), mean]
