"""The records of a trace. events.jsonl holds one per line, as {"Step": {...}}, without the default values.

Class and field names are keys on disk: a change to one needs a new FORMAT, and an entry in `migration.py`.

A `location` is a line of the user's code, as "train.py:12", or "" where there is none. If that line got there through
a library, the library's line follows: "train.py:12 > transformers/trainer.py:2650".
"""

import dataclasses
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Literal, NamedTuple

FORMAT = 4
MODULUS = 2**62  # of digests, which makes -0.0 count as 0.0
MOST_DRAWS = 32  # that a step lists
THROUGH = " > "
UNTRAINED_FILE = "untrained.npz"  # beside checkpoints.bin, in a rerun that leads another into a shadowed step
WEIGHTS = "the weights at some steps"  # if this was unseen, no verdict can clear the run
COMPILED = "compiled code"  # how a draw within it is named
SHUFFLES = "DataLoader shuffles"  # how the draw of shuffle=True is named
COPIES = "copies"  # the name of what is kept outside any model
DROPOUT, BATCH_NORM = "dropout", "batch normalisation"


@dataclass
class Draw:
    """Random numbers that training used."""

    how: str
    shared: bool  # from the device's global generator, which anything else may also draw from
    state: int  # a checksum of where the generator stood
    location: str
    device: str = ""  # its kind, if that is known


class Moments(NamedTuple):
    """Sums over all trained weights. They ignore layout and, unlike a digest, rounding moves them only a little."""

    before: float  # of the weights' squares, before the update
    after: float
    gradient: float  # of the gradient's squares
    alignment: float  # of weight times gradient
    descent: float  # of the weights' change times gradient


@dataclass
class Edit:
    """A change to trained weights outside any update."""

    change: int  # to their digest. It is 0 if values only changed places
    growth: float  # of the sum of their squares
    location: str
    names: list[str]


@dataclass
class TensorGroup:
    """Tensors beside the trained weights: the rest of a model, another model, or copies made at one line."""

    name: str
    size: int
    digest: int
    fingerprint: int
    squares: float
    location: str  # of the latest write, or else where they were made
    beside_weights: bool = False  # they belong to a model that is trained
    projection: float = 0.0  # the sum of their values with random signs


@dataclass
class Step:
    """One weight update, by all ranks."""

    change: int = 0  # what it added to the weights' digest, which ignores their order and layout
    fingerprint: int = 0  # of the weights after it. This one depends on each value's place
    moments: Moments | None = None
    loss: float | None = None
    program: int = -1  # these three count records of their kind from 0
    config: int = -1
    loader: int = -1
    rows: int = 0  # rows.f32 holds their sketches, from `offset`
    offset: int = 0
    passes: int = 1  # backward passes
    discarded: int = 0  # rows whose gradient was cleared before the update
    stale: bool = False  # gradients from before the last update went into this one
    repeat: str | None = None  # the location of an update that used the last one's gradients again
    skipped: bool = False  # by a GradScaler
    stateless: bool = False  # an optimizer that keeps averages had none yet
    restarted: bool = False  # and yet its weights had been updated before
    gradient: tuple[float, float, float] | None = None  # if touched: norm before, norm after, largest entry after
    gradient_location: str = ""
    edit: Edit | None = None  # since the last update
    untrained: list[TensorGroup] | None = None  # before this update, if they have changed since the last
    buffers: int = 0  # the digest of the running statistics, and the sum of their squares
    buffer_squares: float = 0.0
    train_mode_evaluations: list[tuple[str, str]] = field(default_factory=list)  # (layer, location)
    order: Draw | None = None
    noise: Draw | None = None
    draws: list[tuple[str, str]] = field(default_factory=list)  # (how, location) of all use of the global generator
    draw_counts: list[int] = field(default_factory=list)  # of each. Within a model, only those that were looked at
    streams: dict[str, int] = field(default_factory=dict)  # the other generators that moved, and their states
    out_of_sync: bool = False  # the ranks hold different weights after it
    micros: tuple[int, int, int] = (0, 0, 0)  # data, compute, the rest


@dataclass
class Mode:
    """A layer that acts differently in training."""

    layer: str
    active: bool
    rate: float
    location: str
    module: str = ""
    rows: int = 0  # over which batch normalisation took its statistics


@dataclass
class Recomputation:
    """A block under torch.utils.checkpoint."""

    location: str
    reentrant: bool
    preserves_generator: bool
    draws: bool = False
    normalises: bool = False  # it updates running statistics, and does so again when it is recomputed
    cut_off: bool = False  # no input of it needs a gradient, so a reentrant block's weights get none


@dataclass
class Program:
    """The operations from weights and data to the loss. Steps that run the same ones share a Program."""

    text: int  # checksums of the operations with their constants, and without
    structure: int
    dtypes: list[str]
    modes: list[Mode]
    broadcast: tuple[list[int], list[int], str] | None  # a prediction's and a target's shape, and the location
    input_shape: list[int]  # of one row
    target_shape: list[int] | None
    input_location: str
    loss_location: str
    backward_locations: list[str]  # of each pass
    loops: list[str]  # the locations of the loops around the last, innermost first
    recomputations: list[Recomputation] = field(default_factory=list)
    compiled: str | None = None  # the location of the torch.compile whose code it runs
    has_gradient_jumps: bool = False  # an operation such as ReLU or max, whose gradient jumps
    custom_backwards: list[str] = field(default_factory=list)  # the first statement of each that the user has written

    @property
    def backward_location(self) -> str:
        return self.backward_locations[-1]


@dataclass
class Group:
    weights: list[int]  # the ones that got an update
    lr: float | None
    settings: dict[str, Any]


@dataclass
class OptimizerConfig:
    """An update rule as it stood at some step."""

    rule: str
    builtin: bool
    groups: list[Group]
    location: str
    schedule: str = ""
    schedule_location: str = ""
    plateau: str = ""  # the settings of a schedule that follows the score
    precision: float = 0.0  # of `lr`, where it was measured from a hand-written update
    implementation: list[str] = field(default_factory=list)  # its flags that change only the rounding, as "fused"
    step_location: str = ""


@dataclass
class Weight:
    shape: list[int]
    digest: int  # of its first value
    step: int  # the first that used it
    trainable: bool
    location: str
    name: str = ""
    fingerprint: int = 0
    dtype: str = ""


@dataclass
class Loader:
    rows: int | None
    workers: int
    drop_last: bool
    location: str
    dataset_location: str = ""  # of the user's code that makes a row
    batch_size: int | None = None  # None if its sampler or its dataset makes the batches


@dataclass
class MetricRead:
    """The script took a result out of a forward pass that it did not train on."""

    step: int  # the updates made so far
    value: float | None  # None for more than one number
    rows: int
    offset: int
    weights: int
    discrete: bool  # it comes from a count or a choice, like an accuracy
    location: str
    checksum: int = 0  # where there are several numbers: their digest, their count and the sum of their squares
    count: int = 0
    squares: float = 0.0
    summed: bool = False  # over the rows, where a loss is usually their mean
    loss: str = ""  # the loss function, if it is known to be one
    terms: int = 0  # of that loss
    projection: float | None = None  # of several numbers: their sum with random signs


@dataclass
class Words:
    """What a line of the user's printed. If it prints the same words again, with other numbers, that is left out."""

    location: str
    calls: list[str]  # the text of the user's lines that were running, innermost first
    words: list[str]
    text: str


@dataclass
class Write:
    """A watched file has changed."""

    path: str
    location: str


@dataclass
class Seeding:
    generator: str
    seed: int | None  # None: it was used without a seed
    location: str


@dataclass
class SourceLine:
    location: str
    text: str


@dataclass
class Unseen:
    """Something that the recorder could not follow. The script went on."""

    what: str
    why: str
    step: int
    location: str


@dataclass
class Checkpoint:
    """The trained weights and the optimizer's state after a step. checkpoints.bin holds them, from byte `offset`."""

    step: int
    offset: int
    dtype: str
    parts: list[tuple[int, str]] | None = None  # (weight, "" or a key of its state); None: as in the last one


@dataclass
class Ending:
    status: Literal["finished", "stopped", "crashed", "declined"]
    reason: str = ""
    steps: int = 0
    edit: Edit | None = None  # these five are as in a Step, for what came after the last
    untrained: list[TensorGroup] | None = None
    buffers: int = 0
    buffer_squares: float = 0.0
    train_mode_evaluations: list[tuple[str, str]] = field(default_factory=list)
    digests: dict[int, int] = field(default_factory=dict)  # of the weights in the end, by number
    printed: tuple[int, int] = (0, 0)  # the sizes of stdout.log and stderr.log at the first update
    seconds: float = 0.0  # from the first forward pass, less the recorder's own
    environment: dict[str, str] = field(default_factory=dict)
    peak_kilobytes: int = 0  # of the process's memory, on Linux
    clips: dict[str, str] = field(default_factory=dict)  # by location: what each call of torch's clipping asks for
    is_padded: bool = False  # its rows are whole numbers, and their width varies from batch to batch
    model_calls: int = 0
    has_tape: bool = False
    sharded: bool = False  # this rank's digests and sums are of its own part of the weights


@dataclass
class Value:
    """One operation or operand in a snapshot. In `args`, {"value": n} stands for the nth Value."""

    kind: Literal["weight", "data", "state", "buffer", "opaque", "op"]
    shape: list[int]
    location: str = ""
    name: str = ""
    args: Any = None
    kwargs: Any = None
    weight: int = -1
    role: Literal["", "input", "target"] = ""
    primary: bool = False  # it gives the step its rows
    random: bool = False
    with_grad: bool = True
    in_model: bool = False
    module: str = ""  # the dotted name of the module that ran it
    training: bool = True  # that module's mode
    layer: bool = False  # it combines weights with data
    squares: float | None = None  # the sum of its result's squares
    finite: bool = True  # false if its result holds a NaN or an infinity
    dtype: str = ""


@dataclass
class Snapshot:
    """A step in full. N.npz holds its tensors: value<n>, and unless they are too large, before<w>, gradient<w> and
    after<w> for each weight."""

    step: int
    values: list[Value]
    losses: list[int]
    loss: float | None
    hooked: str | None  # the location of a gradient hook, or of a change to the gradients between two passes


def own_line(location: str) -> str:
    """Return a location without the library's line."""
    return location.partition(THROUGH)[0]


def fields_of(record: Any, leave_out: str = "") -> dict[str, Any]:
    """Return the fields that do not have their default value."""
    defaults = _defaults(record.__class__)
    fields = ((name, value) for name, value in vars(record).items() if name != leave_out)
    return {name: value for name, value in fields if name not in defaults or value != defaults[name]}


@cache
def _defaults(kind: Any) -> dict[str, Any]:
    return {
        own.name: own.default_factory() if callable(own.default_factory) else own.default
        for own in dataclasses.fields(kind)
        if own.default is not dataclasses.MISSING or callable(own.default_factory)
    }
