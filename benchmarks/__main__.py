"""`python -m benchmarks NAME` prints one line of JSON. With no name, it runs them all."""

import json
import sys

from benchmarks import features, floor, growth, lane, partitions, runtime, signature, sizing, storage

BENCHMARKS = {
    "load": lane.busy,
    "quiet": lane.quiet,
    "capacity": lane.capacity,
    "idle": lane.idle,
    "floor": floor.run,
    "runtime": runtime.run,
    "signature": signature.run,
    "growth": growth.stored,
    "timers": growth.timers,
    "sizing": sizing.run,
    "storage": storage.run,
    "storage-quiet": storage.quiet,
    "partitions": partitions.run,
    "features": features.run,
    "million": features.million,
}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - BENCHMARKS.keys():
        sys.exit(f"There is no benchmark {unknown.pop()}. Choose from: {', '.join(BENCHMARKS)}")
    for name in sys.argv[1:] or BENCHMARKS:
        print(json.dumps({"benchmark": name} | BENCHMARKS[name]()), flush=True)
