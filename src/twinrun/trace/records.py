"""The records of a trace. events.jsonl holds one per line, as {"Step": {...}}, without the default values.

A `site` is a line of the user's code, as "train.py:12", or "" where there is none.
"""

from dataclasses import dataclass, field
from typing import Any, Literal

FORMAT = 1
MODULUS = 2**62  # of the digests of weights, which makes -0.0 count as 0.0
DROPOUT, BATCH_NORM = "dropout", "batch normalisation"


@dataclass
class Draw:
    """Random numbers that training used."""

    how: str
    shared: bool  # from torch's global generator, which anything else may also draw from
    state: int  # a checksum of where the generator stood
    site: str


@dataclass
class Step:
    """One weight update."""

    change: int = 0  # a checksum of what it did to the weights, whatever their order and layout
    loss: float | None = None
    program: int = -1  # these three count records of their kind from 0
    setup: int = -1
    loader: int = -1
    rows: int = 0  # rows.f32 holds their sketches, from `offset`
    offset: int = 0
    discarded: int = 0  # rows whose gradient was cleared before the update
    stale: bool = False  # gradients from before the last update went into this one
    restarted: bool = False  # the optimizer had no state for weights that were updated before
    gradient: tuple[float, float, float] | None = None  # if touched: norm before, norm after, largest entry after
    gradient_site: str = ""
    edit: str | None = None  # the site that changed the weights outside an update, before this one
    buffers: int = 0
    strays: list[tuple[str, str]] = field(default_factory=list)  # (layer, site): in training mode, but not trained on
    order: Draw | None = None
    noise: Draw | None = None
    draws: list[tuple[str, str]] = field(default_factory=list)  # (how, site) of all use of torch's global generator
    streams: dict[str, int] = field(default_factory=dict)  # the other generators that moved, and their states
    micros: tuple[int, int, int] = (0, 0, 0)  # data, compute, the rest


@dataclass
class Mode:
    """A layer that acts differently in training."""

    layer: str
    active: bool
    rate: float
    site: str


@dataclass
class Program:
    """The operations from weights and data to the loss. Steps that run the same ones share a Program."""

    text: int  # checksums of the operations with their constants, and without
    structure: int
    dtypes: list[str]
    modes: list[Mode]
    broadcast: tuple[list[int], list[int], str] | None  # a prediction's and a target's shape, and the site
    input_shape: list[int]  # of one row
    target_shape: list[int] | None
    input_site: str
    loss_site: str
    backward_sites: list[str]  # of each pass
    loops: list[str]  # the sites of the loops around the last, innermost first

    @property
    def backward_site(self) -> str:
        return self.backward_sites[-1]


@dataclass
class Group:
    weights: list[int]  # the ones that got an update
    lr: float | None
    settings: dict[str, Any]


@dataclass
class Setup:
    """An update rule as it stood at some step."""

    rule: str
    builtin: bool
    groups: list[Group]
    site: str
    schedule_site: str = ""
    plateau: str = ""  # the settings of a schedule that follows the score
    precision: float = 0.0  # of `lr`, where it was measured from a hand-written update


@dataclass
class Weight:
    shape: list[int]
    digest: int  # of its first value
    step: int  # the first that used it
    trainable: bool
    site: str


@dataclass
class Loader:
    rows: int | None
    workers: int
    drop_last: bool
    site: str


@dataclass
class Reading:
    """The script took a result out of a forward pass that it did not train on."""

    step: int  # the updates made so far
    value: float | None  # None for more than one number
    rows: int
    offset: int
    weights: int
    discrete: bool  # it comes from a count or a choice, like an accuracy
    site: str
    checksum: int = 0  # of the numbers, where there are several
    summed: bool = False  # over the rows, where a loss is usually their mean


@dataclass
class Seeding:
    generator: str
    seed: int | None  # None: it was used without a seed
    site: str


@dataclass
class Source:
    site: str
    text: str


@dataclass
class Ending:
    status: Literal["finished", "stopped", "crashed", "declined"]
    reason: str = ""
    steps: int = 0
    buffers: int = 0
    strays: list[tuple[str, str]] = field(default_factory=list)
    printed: tuple[int, int] = (0, 0)  # the sizes of stdout.log and stderr.log at the first update
    seconds: float = 0.0  # from the first forward pass, less the recorder's own
    environment: dict[str, str] = field(default_factory=dict)


@dataclass
class Value:
    """One operation or operand in a snapshot. In `args`, {"value": n} stands for the nth Value."""

    kind: Literal["weight", "data", "state", "buffer", "opaque", "op"]
    shape: list[int]
    site: str = ""
    name: str = ""
    args: Any = None
    kwargs: Any = None
    weight: int = -1
    role: Literal["", "input", "target"] = ""
    primary: bool = False  # it gives the step its rows
    random: bool = False
    with_grad: bool = True
    in_model: bool = False
    training: bool = True  # the mode of the module that ran it
    layer: bool = False  # it combines weights with data


@dataclass
class Snapshot:
    """A step in full. N.npz holds its tensors: value<n>, and before<w>, gradient<w> and after<w> per weight."""

    step: int
    values: list[Value]
    losses: list[int]
    loss: float | None
    hooked: str | None  # the site of a gradient hook
