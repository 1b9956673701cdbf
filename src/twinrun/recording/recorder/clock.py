"""Where a step's time goes."""

from dataclasses import dataclass
from time import perf_counter


@dataclass
class Clock:
    """Seconds spent in the present step."""

    began: float | None = None
    data: float = 0.0
    compute: float = 0.0
    own: float = 0.0  # the recorder's
    total: float = 0.0  # of all steps
    _forward: float | None = None

    def note_forward(self, started: float) -> None:
        """A forward pass has turned out to be for training."""
        self._forward = max(min(started, self._forward or started), self.began or 0)

    def note_backward(self, entered: float, started: float) -> None:
        """A backward pass is over. The recorder was busy from `entered` until it `started`."""
        self.compute += entered - (self._forward or entered) + perf_counter() - started
        self.own += started - entered
        self._forward = None

    def take(self) -> tuple[int, int, int]:
        now = perf_counter()
        if self.began is None:  # what came before the first step is set-up
            self.began, self.data = now - self.compute - self.own, 0.0
        spent = max(now - self.began - self.own, self.data + self.compute)
        micros = int(1e6 * self.data), int(1e6 * self.compute), int(1e6 * (spent - self.data - self.compute))
        self.began, self.total = now, self.total + spent
        self.data = self.compute = self.own = 0.0
        return micros
