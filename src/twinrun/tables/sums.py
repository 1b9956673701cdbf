"""Find totals and subtotals by their numbers alone, whatever they are called.

A row can equal the sum of others by chance, as 3 follows 1 and 2. So each candidate gets odds against chance, which
grow with the digits that agree, and rows count as totals only where these odds are overwhelming.
"""

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[np.float64]
_CERTAIN, _PLAUSIBLE = np.log(1e4), np.log(10)  # log odds
_USUAL_GROUP = 200  # rows; the search looks farther only if it finds no total within these
_MOST_COLUMNS = 50
_MOST_UNPROVEN = 5  # groups of one row. Else a long run of equal rows would be followed to its end
REPORT_ROWS = 2000  # searches that would slow the reading of a large table stop at this many


def find_sums(numbers: Numbers) -> list[int]:
    """Return the rows that sum up the rows above them, or else those below them. `numbers` has NaN for the rest."""
    steps, gaps = _in_steps(numbers), np.isnan(numbers)
    if not steps.size:
        return []
    gap_rarity = np.log((gaps * len(gaps) / np.maximum(gaps.sum(axis=0), 1)).max(axis=1, initial=1))  # its rarest gap

    def totals_among(rows: NDArray[np.intp]) -> list[int]:
        found = (order[_totals_below(steps[order], gap_rarity[order])].tolist() for order in (rows, rows[::-1]))
        return next(filter(None, found), [])

    # Beside the totals, there may be a grand total at either end, or a mean at the bottom.
    rows = np.arange(len(steps))
    extras = ((0, np.sum), (-1, np.sum), (-1, np.mean), (-2, np.mean)) if len(rows) <= REPORT_ROWS else ()
    for place, statistic in extras:
        if totals := totals_among(np.delete(rows, place)):
            data = np.delete(steps, [place, *totals], axis=0)
            agrees = np.isclose(steps[place], statistic(data, axis=0), rtol=1e-5, atol=1)
            if np.log1p(data.std(axis=0))[agrees].sum() > _CERTAIN:  # a value is one of about so many
                return [int(rows[place]), *totals]
    return totals_among(rows)


def first_sum(numbers: Numbers) -> int | None:
    """Return a row that is very likely the sum of all rows above it, wherever it stands."""
    steps = _in_steps(numbers)
    if not steps.size:
        return None
    sizes = np.abs(steps)
    stands_out = np.append((sizes[:-1] >= sizes[1:]).mean(axis=1) > 0.5, True)  # unlike 3 in 0, 1, 2, 3, 4
    odds = np.where(stands_out, _log_odds(steps, steps), 0)
    return int(odds.argmax()) if odds.max() > 2 * _CERTAIN else None


def _in_steps(numbers: Numbers) -> Numbers:
    """Express each column in whole multiples of its greatest common step, such as 0.01 or 500."""
    numbers = np.where(np.abs(numbers) < 1e100, numbers, 0)
    numbers = numbers[:, numbers.any(axis=0)][:, :_MOST_COLUMNS]
    if len(numbers) < 4 or not numbers.size:
        return numbers[:0]
    # A column that follows from others, such as a row's own total, is no further evidence.
    own_part = np.abs(np.diagonal(np.linalg.qr(numbers / np.linalg.norm(numbers, axis=0), mode="r")))
    numbers = numbers[:, np.flatnonzero(own_part > 1e-6)]
    whole = np.rint(numbers * 10 ** (11 - np.ceil(np.log10(np.abs(numbers).max(axis=0))))).astype(np.int64)
    return np.asarray(whole / np.gcd.reduce(whole))


def _totals_below(steps: Numbers, gap_rarity: Numbers) -> list[int]:
    """Go from total to total. Each sums up the rows since the last one, or, right after it, since an earlier one."""
    totals: list[int] = []
    start, certain, evidence = 0, 0, 0.0
    while start < len(steps):
        for reach in (_USUAL_GROUP, len(steps)):
            odds = _log_odds(steps[start : start + reach], steps)
            # A longer group had more rows at which to match, unless the table's end fixed its length.
            odds[: len(steps) - start - 1] -= np.log(np.arange(len(odds)) + 1)[: len(steps) - start - 1]
            if odds.max() > _PLAUSIBLE:
                break
        row, best = start + int(odds.argmax()), odds.max()
        is_pair = (steps[start : start + 2] == steps[start]).all(axis=1).sum() == 2
        if totals and (higher := _log_odds_after_total(steps, totals)) > _PLAUSIBLE:
            row, best = start, higher
        elif best <= _PLAUSIBLE and is_pair and (evidence > _CERTAIN or len(totals) < _MOST_UNPROVEN):
            row, best = start + 1, 0  # a group of one row, which other totals must bear out
        elif best <= _PLAUSIBLE:
            break
        totals.append(row)
        start, evidence = row + 1, evidence + (best + gap_rarity[row] if best else 0)
        rest = len(steps) - start  # totals cover the table, but an average or two may follow them
        if (best > 2 * _CERTAIN and rest <= 3) or (evidence > _CERTAIN and not rest):
            certain = len(totals)
    return totals[:certain]


def _log_odds_after_total(steps: Numbers, totals: list[int]) -> float:
    """Return the log odds that the row after the last total is a total of several groups."""
    rows = np.delete(np.arange(totals[-1] + 2), totals)
    starts = np.searchsorted(rows, [0, *totals[:-1]])
    starts = starts[starts < len(rows) - 1]
    sums = np.cumsum(steps[rows[-2::-1]], axis=0)[::-1][starts]
    start = starts[(sums == steps[rows[-1]]).sum(axis=1).argmax()]
    return float(_log_odds(steps[rows[start:]], steps)[-1] - np.log(len(starts)))


def _log_odds(group: Numbers, table: Numbers) -> Numbers:
    """Return, for each row of a group, the log odds that it is the sum of the rows before it.

    By chance, a number near N equals N about once in N times. The odds grow further with the rarity of numbers of that
    size. A total's column may also hold rounded sums, or no sum at all, as for a rate.
    """
    sums, addends = np.cumsum(group, axis=0) - group, np.cumsum(group != 0, axis=0) - (group != 0)
    miss, slack = np.abs(group - sums), np.ceil(np.sqrt(addends))
    near = (miss <= slack) & (addends > 1)
    # In a series such as 1, 2, 4, 8 or 3, 5, 8, 13, the row before or after is a sum, too.
    series = np.zeros_like(near)
    series[1:] |= near[:-1]
    series[:-1] |= near[1:]
    series[2:-1] |= (group[3:] == group[2:-1] + group[1:-2]) & (addends[2:-1] == 2)
    odds = np.ones_like(sums)
    for row, column in np.argwhere(near & ~series):
        size = abs(sums[row, column])
        rarity = len(table) / max(1, int((np.abs(table[:, column]) >= size / 2).sum()))
        odds[row, column] += size * rarity * ((miss[row, column] == 0) + 1 / (2 * slack[row, column] + 1)) / 2
    return np.asarray(np.log(np.where(group != 0, odds / 2, 1)).sum(axis=1))
