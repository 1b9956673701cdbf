"""Line up a run that resumes from a checkpoint with the whole run."""

from dataclasses import replace

from twinrun.diagnosis.pair import Pair
from twinrun.recording.joining import join_stages
from twinrun.recording.records import MODULUS
from twinrun.recording.trace import Trace


def offset_of(pair: Pair) -> int:
    """Return after how many updates A has the very weights that B starts from; 0 if it never has."""
    if not pair.common or pair.same_start or not pair.same_shapes:
        return 0
    of_a, of_b = ([t.weights[number].digest for number in t.ever_updated] for t in (pair.a, pair.b))
    digest = sum(of_a) - sum(of_b)
    for number, step in enumerate(pair.a.steps[:-1], start=1):
        digest += step.change + (step.edit.change if step.edit else 0)
        if digest % MODULUS == 0:
            return number
    return 0


def continued(whole: Trace, resumed: Trace, offset: int) -> Trace:
    """Return the whole run's first updates, followed by the resumed run's."""
    first = whole.cut(offset)
    first = replace(first, seedings=[], unseen=[], checkpoints=[], reads=[r for r in first.reads if r.step <= offset])
    second = replace(resumed, reads=[read for read in resumed.reads if read.step])
    joined = join_stages(first, second, Pair(resumed, whole).partners)
    ending = replace(joined.ending, printed=resumed.ending.printed)
    return replace(joined, folder=resumed.folder, command=resumed.command, ending=ending, ranks=resumed.ranks)
