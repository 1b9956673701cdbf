"""python -m benchmarks.waits: launches and host waits per update on the stand-in accelerator, recorded and not.

The stand-in is compiled with g++. It shows what the recorder asks of a device, and nothing of a GPU's speed.
"""

from benchmarks.measure import scratch_folder
from benchmarks.recording import plain, record

if __name__ == "__main__":
    with scratch_folder():
        for frozen in ("none", "body"):
            load = f"on_standin.py {frozen}"
            print(f"Frozen: {frozen}\n  alone:    {plain(load).output}  recorded: {record(load)[0].output}", end="")
