"""python -m benchmarks.isolation: a recorded run in the sandbox, against the same run without it."""

import shutil
from contextlib import closing
from functools import partial
from itertools import count
from pathlib import Path

from benchmarks.measure import ROOT, medians, scratch_folder, show
from twinrun.isolation.runs import Isolation, Protection
from twinrun.recording.command import Command
from twinrun.recording.launch import Starter, cold_start, record
from twinrun.recording.options import Options
from twinrun.recording.warm import WarmStarts

# Each row is a file of its own, so there is one stop at `open` for about a millisecond of work.
IMAGES = """
import pathlib, numpy as np, torch
from PIL import Image
torch.manual_seed(0)
files = sorted(pathlib.Path("images").iterdir())
rows = torch.utils.data.DataLoader(
    files, 32, num_workers=WORKERS,
    collate_fn=lambda paths: torch.tensor(np.stack([Image.open(path).resize((64, 64)) for path in paths])) / 255,
)
model = torch.nn.Sequential(torch.nn.Conv2d(3, 16, 3), torch.nn.ReLU(), torch.nn.Conv2d(16, 16, 3))
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for epoch in range(3):
    torch.save(model.state_dict(), "last.pt")
    for batch in rows:
        optimizer.zero_grad()
        model(batch.permute(0, 3, 1, 2)).square().mean().backward()
        optimizer.step()
"""
numbers = count()


def write_images() -> None:
    from PIL import Image

    Path("images").mkdir()
    picture = Image.effect_noise((256, 256), 40).convert("RGB")
    for number in range(2000):
        picture.save(f"images/{number}.jpg")
    for workers in (0, 2):
        Path(f"images_{workers}.py").write_text(IMAGES.replace("WORKERS", str(workers)))


def measure(what: str, script: str, isolation: Isolation, starter: Starter) -> None:
    def run(recorder: partial) -> None:
        recorder(Command.parse(script), Path("out", str(next(numbers))), Options())

    ways = partial(isolation.record, starter=starter), partial(record, starter=starter)
    show(what, *medians(*(partial(run, way) for way in ways), repeats=7))


if __name__ == "__main__":
    with scratch_folder(), closing(WarmStarts()) as warm_start:
        shutil.copytree(ROOT / "examples", ".", dirs_exist_ok=True)
        write_images()
        Path("out").mkdir()
        isolation = Isolation(Path("out"), Protection())
        measure("960 small updates, from a cold start", "with_loader.py", isolation, cold_start)
        measure("The same from a warm start", "with_loader.py", isolation, warm_start)
        measure("6,000 JPEG files, from a cold start", "images_0.py", isolation, cold_start)
        measure("The same with two workers", "images_2.py", isolation, cold_start)
