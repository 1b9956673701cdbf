"""The post's model with clipping, and nothing else to spend time on: python bare_loop.py EPOCHS [shuffle]"""

import sys
import time

from benchmarks.plain_loop import plain_loop

times = []


def clock(loss):
    times[1:] = [time.process_time()] * (1 if times else 2)


plain_loop(epochs=int(sys.argv[1]), loader="shuffle" in sys.argv, clip=1.0, on_update=clock)
print(f"training took {times[1] - times[0]:.3f} s")
