"""Tell from its name that a curve, a column or a file holds the time that a run took, which no two runs share."""

import re

_CLOCK_WORDS = re.compile(
    r"(run|wall|clock)?times?|timings?|timestamps?|datetime|elapsed|durations?|sec(ond)?s?|ms|took|latency"
    r"|throughput|[sf]ps|(created|started|finished|updated)[_ ]at"
)
_RUN_WORDS = re.compile(
    r"train(ing)?|val(id|idation)?|eval(uation)?|test|predict|inference|fit|score|run|wall|clock|cpu|gpu|perf|stats?"
    r"|epochs?|steps?|batch(es)?|it(er|eration)?s?|updates?|samples?|tokens?|images?|data|load(ing)?|forward|backward"
    r"|total|mean|avg|std|start|end|taken|spent|per|in|s|min(ute)?s?|hours?|charts|\d+"
)


def is_time(name: str) -> bool:
    """Every word must be about the clock or the run: `epoch_time` is a time, and `trip_duration` a prediction."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    words = re.findall(r"[a-z]+ed[_ ]at\b|[^\W_]+", spaced.casefold())
    others = [word for word in words if not _CLOCK_WORDS.fullmatch(word)]
    return len(others) < len(words) and all(_RUN_WORDS.fullmatch(word) for word in others)
