"""A whole script in the manner of the post's first: manual batches, a bar redrawn at each update, and a plot."""

import sys
import time

import matplotlib.pyplot as plt
from tqdm import tqdm

from benchmarks.plain_loop import plain_loop

epochs = int(sys.argv[1]) if len(sys.argv) > 1 else 100
times = []
with tqdm(total=24 * epochs, mininterval=0) as bar:

    def show(loss):
        bar.update()
        bar.set_postfix(mse=loss.item())
        times[1:] = [time.perf_counter()] * (1 if times else 2)

    history, _ = plain_loop(epochs=epochs, loader=False, shuffle=False, on_update=show)

print(f"MSE {min(history):.2f}")
print(f"training took {times[1] - times[0]:.3f} s")
plt.plot(history)
plt.show()
