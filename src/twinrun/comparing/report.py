"""What `twinrun compare` says."""

import re
import shlex

from twinrun.common.text import columns, paragraph
from twinrun.comparing.statistics import Comparison, Scale
from twinrun.comparing.summary import Study
from twinrun.training.report import NAMES
from twinrun.training.result import HIGHER_IS_BETTER

_AS_FACTOR = 4  # x5 reads better than +400%


def metric_name(study: Study) -> str:
    return NAMES.get(study.metric) or ("loss" if study.metric == "loss" else "score")


def amount(change: float, study: Study, signed: bool = True, as_factor: bool = False) -> str:
    sign = "+" if signed else ""
    change = change if signed else abs(change)
    if study.scale.ratios:
        return f"x{change + 1:.3g}" if as_factor or change >= _AS_FACTOR else f"{change:{sign}.1%}"
    is_share = study.metric in HIGHER_IS_BETTER and study.engine != "scripts"  # a script may print a percentage
    return f"{100 * change:{sign}.1f} points" if is_share else f"{change:{sign}.3g}"


def span(interval: tuple[float, float], study: Study) -> str:
    low, high = (amount(end, study, as_factor=interval[1] >= _AS_FACTOR) for end in interval)
    return f"{low.removesuffix(' points')} to {high}"


def answer(study: Study) -> list[str]:
    """Return the verdict in sentences, the most important first."""
    baseline, sentences = study.arms[0], []
    unequal = [
        arm for arm in study.arms[1 : 2 if study.attribution is not None else None] if arm.updates != baseline.updates
    ]
    if unequal:
        counts = ", ".join(f"{arm.name} makes {arm.updates:,}" for arm in unequal)
        sentences.append(
            f"The arms differ in their number of updates: {counts}, and {baseline.name} {baseline.updates:,}. "
            "That alone can change the score."
        )
    if study.attribution is None:
        return sentences + [_sentence(comparison, study) for comparison in study.comparisons]
    sentences.append(_sentence(study.comparisons[0], study))
    groups = {
        "Changed alone, {} makes a difference.": ("better", "worse"),
        "Changed alone, {} makes none.": ("equivalent",),
        "More seeds are needed to judge {}.": ("inconclusive",),
    }
    findings, comparable = [], [comparison for comparison in study.attribution if comparison.comparable]
    for template, verdicts in groups.items():
        if keys := [f"{_changed(c)} ({amount(c.change, study)})" for c in comparable if c.verdict in verdicts]:
            findings.append(template.format(" or ".join(keys) if "none" in template else " and ".join(keys)))
    if study.adds_up is False and study.comparisons[0].comparable:
        findings.append("The single changes do not add up to the whole: these settings act together.")
    if findings:
        sentences.append(" ".join(findings))
    if (equal := study.at_equal_updates) and equal.comparable:
        how = {"equivalent": "is no better and no worse than A", "inconclusive": "cannot yet be told from A"}
        sentences.append(
            f"{equal.arm} {how.get(equal.verdict, f'is {equal.verdict} than A')} ({amount(equal.change, study)})."
        )
    return sentences


def _changed(comparison: Comparison) -> str:
    """Name the setting, and those that had to change with it."""
    companions = re.findall(r" ([a-z]+\.[a-z_]+)=", comparison.arm)
    return " with ".join([str(comparison.key), *companions])


def _sentence(comparison: Comparison, study: Study) -> str:
    name, baseline, metric = comparison.arm, study.arms[0].name, metric_name(study)
    effect = f"the {metric} changes by {amount(comparison.change, study)} ({span(comparison.interval, study)})"
    if not comparison.comparable:
        return f"{name} and {baseline} predict different targets, so their scores cannot be compared."
    if all(arm.failed == len(study.seeds) for arm in study.arms if arm.name in (name, baseline)):
        return f"Neither {name} nor {baseline} finished on any seed. Try a lower learning rate."
    failures = [(arm.name, arm.failed) for arm in study.arms if arm.name in (name, baseline) and arm.failed]
    if failures:
        counts = " and ".join(f"{arm} diverged or failed on {failed:,}" for arm, failed in failures)
        effect = f"{counts} of {len(study.seeds):,} seeds, and counting those, {effect}"
    useless = all(arm.beats_baseline is False for arm in study.arms if arm.name in (name, baseline))
    if comparison.verdict == "equivalent":
        advice = "Neither beats the baseline." if useless else "Use either."
        return f"{name} makes no practical difference against {baseline}: {effect}. {advice}"
    if comparison.verdict != "inconclusive":
        winner = name if comparison.verdict == "better" else baseline
        advice = "Neither beats the baseline." if useless else f"Prefer {winner}."
        return f"{name} is {comparison.verdict} than {baseline}: {effect}. {advice}"
    start = f"It is not settled whether {name} matters against {baseline}: {effect}."
    if comparison.seeds_needed is None:
        return f"{start} See the warning."
    if comparison.change == 0:
        start += f" The {len(study.seeds)} seeds tie, but one that does not could still turn up."
    if comparison.seeds_needed > 100_000:
        return f"{start} That is so near the margin that more seeds will hardly settle it."
    return f"{start} About --seeds {comparison.seeds_needed} should settle it."


def table(study: Study) -> list[list[str]]:
    rows = [
        ["arm", "updates", f"median {metric_name(study)}", "95% of seeds", "change", "95% interval", "wins", "verdict"]
    ]
    for arm, comparison in zip(study.arms, [None, *study.comparisons], strict=True):
        row = [arm.name, f"{arm.updates:,}"]
        row += [f"{arm.median:.4g}", f"{arm.spread[0]:.3g} to {arm.spread[1]:.3g}"] if arm.spread else ["-", "-"]
        if comparison is None:
            rows.append([*row, "", "", "", "baseline"])
        elif not comparison.comparable:
            rows.append([*row, "", "", "", "another target"])
        else:
            change, interval = amount(comparison.change, study), span(comparison.interval, study)
            rows.append([*row, change, interval, f"{comparison.win_rate:.0%}", comparison.verdict])
    return rows


def footnotes(study: Study) -> list[str]:
    source = {"final": "the last evaluation", "best": "the best evaluation", "test": "the best epoch, on the test rows"}
    engine = "" if study.engine == "scripts" else f", {study.engine} engine"
    facts = f"{len(study.seeds):,} paired seeds{engine}, {study.seconds:.1f} s. Scores are from {source[study.score]}; "
    facts += f"changes within {_margin(study.scale, study)} count as none."
    if len(study.comparisons) > 1:
        facts += " The intervals are widened to hold all at once."
    wide = [
        (f"{c.arm} " if len(study.comparisons) > 1 else "") + span(c.new_data_interval, study)
        for c in study.comparisons[: 1 if study.attribution is not None else None]
        if c.new_data_interval
    ]
    scope = "This holds for this table."
    if study.engine == "scripts":
        scope = "This holds for the scripts' own data; new data would add to the uncertainty."
    if wide:
        scope += f" For new data of its kind, if the rows are independent, the interval is: {'; '.join(wide)}."
    for setting, column in study.split_hints.items() if wide else ():
        tie = "belong together" if setting == "data.group" else "follow each other in time"
        scope += f" If rows {tie} by {column!r}, they are not: add {shlex.quote(f'{setting}={column}')}."
    return [scope, facts, *study.notes]


def _margin(scale: Scale, study: Study) -> str:
    return f"{100 * scale.margin:g}%" if scale.ratios else amount(scale.margin, study, signed=False)


def describe_study(study: Study) -> str:
    warnings = [paragraph(warning, "warning: ") for warning in study.warnings]
    footer = "\n".join([*map(paragraph, footnotes(study)), f"Report, plot and scores: {study.folder}"])
    return "\n\n".join([*warnings, "\n".join(map(paragraph, answer(study))), columns(table(study)), footer])
