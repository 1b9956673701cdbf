"""Choose which of A's values to give B in a rerun, and where."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from twinrun.diagnosis.by_value.graphs import reachable
from twinrun.diagnosis.by_value.matching import Both, Run, distance, distance_in_any_layout, laid_out_like
from twinrun.diagnosis.by_value.start import weights_of
from twinrun.diagnosis.by_value.walk import Parting
from twinrun.recording.tape import READ, Array, Entry, Tape

Transplants = dict[int, Array]  # by the serial number of the value that each replaces
Fetch = Callable[[list[int]], Tape | None]  # runs A again, and keeps the values with these serial numbers whole
_MOST_LINES = 2  # that are tried. A transplant further on would prove little about the first
_MOST_RIVALS = 200  # of A's values, the first that could stand for one of B's


@dataclass(frozen=True)
class Plan:
    pairs: list[Both]  # the first is the one that the others repeat, as in further layers

    def transplants(self, a: Run, b: Run, fetch: Fetch) -> Transplants:
        """A tape has only a sample of a large value. A rerun of A then fetches the whole."""
        found: Transplants = {}
        wanted = {}
        for x, y in self.pairs:
            y = _as_computed(b, y)
            if b[y].serial < 0:
                continue
            if (values := laid_out_like(a[x], b[y])) is not None:
                found[b[y].serial] = values
            elif (whole := a[x].values) is not None and a[x].is_whole:
                found[b[y].serial] = whole
            elif (serial := a[_as_computed(a, x)].serial) > 0:
                wanted[b[y].serial] = serial
        if wanted and (tape := fetch(sorted(wanted.values()))):
            fetched = {entry.serial: entry.exact().values for entry in tape.entries if entry.is_whole}
            found |= {own: values for own, serial in wanted.items() if (values := fetched.get(serial)) is not None}
        return found


def plans(a: Run, b: Run, parting: Parting) -> Iterator[Plan]:
    """For B's line at which the runs part, and then for the one that follows it, replace all that the line hands on.

    Within a respelled stretch, A may have nothing like the first line's result, and only the next one's. Last comes
    the line whose result is nearest to A's, which ends the stretch if A does all of it in one operation.
    """
    regions = [sorted(region | {at}) for region, at in zip(parting.regions, parting.at, strict=True)]
    users = _users(a, regions[0]), _users(b, regions[1])
    sources = _shared_sources(a, b, regions)
    # Where B does one thing more, its result stands for a value that both have, and that A goes on with as it is.
    entrances = sorted(users[0].keys() - set(regions[0]))
    sources[0] |= {x: frozenset([_first_in_a(a, x)]) for x in entrances}
    sites = _by_site(a, sorted([*regions[0], *entrances])), _by_site(b, regions[1])

    def same_use(x: int, y: int) -> bool:
        return _next_operation(a, x, users[0]) == _next_operation(b, y, users[1])

    def counterpart(y: int) -> int | None:
        def likeness(x: int) -> float:
            first = sources[0][x]
            second = sources[1][y]
            nearness = 1 - min(distance_in_any_layout(b[y], a[x]), 1)
            overlap = len(first & second) / len(first | second) if first or second else 1.0
            return 2 * overlap + 2 * nearness + same_use(x, y) + (a[x].operation == b[y].operation) / 2

        rivals = [x for x in regions[0] if a[x].size == b[y].size][:_MOST_RIVALS]
        rivals += [x for x in entrances if a[x].size == b[y].size and same_use(x, y)][:_MOST_RIVALS]
        if not rivals:  # what follows in B may be respelled, so A's value need not go to the same operation
            rivals = [x for x in entrances if a[x].size == b[y].size and sources[0][x] == sources[1][y]]
        return max(rivals, key=likeness, default=None)

    downstream = sorted(reachable([parting.at[1]], users[1].__getitem__))
    before = b.ancestors(b.inputs(parting.at[1]))
    onward = [y for y in regions[1] if y not in before]
    replaceable = [y for y in downstream if b[y].serial > 0]
    nearest = min(replaceable, key=lambda y: distance(a[parting.at[0]], b[y]), default=None)
    places = list(dict.fromkeys(_place(b[y]) for y in replaceable))[:_MOST_LINES]
    if nearest is not None and distance(a[parting.at[0]], b[nearest]) < 1:
        places.append(_place(b[nearest]))
    for place in dict.fromkeys(places):
        pairs: list[Both] = []
        for y in _handed_on(b, onward, place, users[1]):
            if not any(y == done for _, done in pairs) and (x := counterpart(y)) is not None:
                repeats = sites[0][_site(a[x])], sites[1][_site(b[y])]
                in_step = len(repeats[0]) == len(repeats[1]) and repeats[0].index(x) == repeats[1].index(y)
                pairs += [(x, y), *zip(*repeats, strict=True)] if in_step else [(x, y)]
                if parting.stage == "result":  # the line also runs for the results that follow
                    pairs += later_calls(a, b, (x, y))
        if pairs:
            yield Plan(pairs)
    # Part of what a call computes may be shared by chance, and so lie outside the region. Its result may still do.
    ends = _end_of_call(a, parting.at[0]), _end_of_call(b, parting.at[1])
    if ends[1] not in parting.regions[1] and ends[1] != parting.at[1] and a[ends[0]].size == b[ends[1]].size:
        yield Plan([ends, *later_calls(a, b, ends)])


def later_calls(a: Run, b: Run, pair: Both) -> list[Both]:
    """Pair what the two calls behind a pair of values make later, if they run as often and give the same sizes."""
    of_a = _later_at_its_site(a, pair[0])
    of_b = _later_at_its_site(b, pair[1])
    if [a[x].size for x in of_a] != [b[y].size for y in of_b]:
        return []
    return list(zip(of_a, of_b, strict=True))


def level_start(a: Run, b: Run, with_batch: bool) -> Plan:
    """Give B the weights and the random numbers of A, and perhaps its batch, to see whether anything else differs."""

    def noise(run: Run) -> list[int]:
        lineage = sorted(run.ancestors(run.tape.marked("loss")))
        return [position for position in lineage if run[position].random and run[position].in_model]

    groups = []
    if with_batch:
        groups.append((a.tape.marked("inputs"), b.tape.marked("inputs")))
        groups.append((a.tape.marked("targets"), b.tape.marked("targets")))
    groups.append((weights_of(a), weights_of(b)))
    groups.append((noise(a), noise(b)))
    pairs = [
        (x, y) for first, second in groups if len(first) == len(second) for x, y in zip(first, second, strict=True)
    ]
    return Plan([(x, y) for x, y in pairs if a[x].size == b[y].size and a[x].checksum != b[y].checksum])


def largest_gap(a: Run, b: Run, pair: Both) -> tuple[float, float] | None:
    """Return the largest difference between two values, by itself and as a share of their largest number."""
    first, second = a[pair[0]], b[pair[1]]
    if first.size != second.size or first.values is None or second.values is None or not first.size:
        return None
    values = laid_out_like(first, second) if first.is_whole and second.is_whole else first.values
    if values is None or len(values) != len(second.values):
        return None
    x, y = values.astype(np.float64), second.values.astype(np.float64)
    with np.errstate(invalid="ignore"):
        largest = float(np.where(x == y, 0, np.abs(x - y)).max())
    return largest, largest / (float(np.abs(np.nan_to_num([x, y], posinf=0, neginf=0)).max()) or 1)


def _as_computed(run: Run, position: int) -> int:
    """Only an operation's result can be replaced. A tensor that the tape has only found again stands for one."""
    while run[position].serial < 0 and (source := run.rearranged_from(position)) is not None:
        position = source
    return position


def _handed_on(run: Run, region: list[int], place: Hashable, users: dict[int, list[int]]) -> Iterator[int]:
    """Yield the values that leave a line, the first time that it differs."""
    left: set[int] = set()
    for position in region:
        if not left.isdisjoint(run.inputs(position)):
            left.add(position)
        elif _place(run[position]) == place and run[position].serial > 0:
            following = users[position]
            if not following or any(_place(run[user]) != place or run[user].operation == READ for user in following):
                left.add(position)
                yield position


def _shared_sources(a: Run, b: Run, regions: list[list[int]]) -> list[dict[int, frozenset[int]]]:
    """For each value that is not shared, the shared ones that it is made from. Those go by their first place in A."""
    found = []
    for run, region in zip((a, b), regions, strict=True):
        sources: dict[int, frozenset[int]] = {}
        for position in region:
            inputs = run.inputs(position)
            outside = (_first_in_a(run, source) for source in inputs if source not in sources and run[source].size > 1)
            sources[position] = frozenset(outside).union(*(sources.get(source, ()) for source in inputs))
        found.append(sources)
    return found


def _first_in_a(run: Run, position: int) -> int:
    twins = run.twins(run.original(position))
    if run.name == "A" and twins:
        twins = run.other.twins(twins[0])
    return twins[0] if twins else -1


def _users(run: Run, region: list[int]) -> dict[int, list[int]]:
    users = defaultdict(list)
    for position in region:
        for source in run.inputs(position):
            users[source].append(position)
    return users


def _next_operation(run: Run, position: int, users: dict[int, list[int]]) -> str:
    while users[position] and run[position := users[position][0]].rearranges:
        pass
    return run[position].operation if users[position] or not run[position].rearranges else ""


def _by_site(run: Run, region: Iterable[int]) -> dict[Hashable, list[int]]:
    sites = defaultdict(list)
    for position in region:
        sites[_site(run[position])].append(position)
    return sites


def _end_of_call(run: Run, position: int) -> int:
    """Return the last value of the call, within a line, that has made this one."""
    call = run[position].location, run[position].site
    while position + 1 < len(run.tape.entries) and (run[position + 1].location, run[position + 1].site) == call:
        position += 1
    return position


def _later_at_its_site(run: Run, position: int) -> list[int]:
    def call(at: int) -> Hashable:
        entry = run[at]
        is_last = _end_of_call(run, at) == at
        return entry.location, entry.site, entry.operation, entry.module, len(entry.shape), is_last

    own = call(position)
    return [
        later
        for later in range(position + 1, len(run.tape.entries))
        if run[later].location == run[position].location and call(later) == own
    ]


def _site(entry: Entry) -> Hashable:
    return entry.location, entry.site, entry.operation, entry.phase, *entry.shape


def _place(entry: Entry) -> Hashable:
    """One line may run a whole nn.Sequential, whose modules are each a place of their own."""
    return entry.location, entry.module_location, entry.module.rpartition(".")[2], entry.phase
