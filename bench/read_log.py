"""This script times the reading of a large hipBLASLt log, which it writes to a temporary folder.

python bench/read_log.py [--megabytes 1000] [--token-counts 4096]
"""

import argparse
import random
import resource
import tempfile
import time
from pathlib import Path

from gemmtune.inputs.read_options import ReadOptions
from gemmtune.inputs.workload import read_workload

LAYERS = ((1280, 5120), (5120, 1024), (6400, 5120), (5120, 3200), (18992, 5120))
CALL = (
    "hipblaslt-bench --api_method c -m {n} -n {m} -k {k} --lda {k} --ldb {k} --ldc {n} --ldd {n}  "
    "--stride_a 0 --stride_b 0 --stride_c 0 --stride_d 0  --alpha 1.000000 --beta 0.000000 "
    "--transA T --transB N --batch_count 1 --scaleA 0 --scaleB 0  --a_type bf16_r --b_type bf16_r "
    "--c_type bf16_r --d_type bf16_r --scale_type f32_r --bias_type f32_r   --compute_type f32_r "
    "--algo_method index --solution_index 51103 --activation_type none \n"
)
NOISE = (
    "INFO 08-14 10:00:00 [loggers.py:122] Avg prompt throughput: {m}.5 tokens/s, Running: 9 reqs\n",
    '\x1b[32mINFO\x1b[0m:     10.0.0.7:{m} - "POST /v1/completions HTTP/1.1" 200 OK\n',
    "Capturing graphs:  50%|█████     | {m}/51 [00:07<00:07,  3.50it/s]\r",
)


def write_log(path: Path, size_bytes: int, token_counts: int) -> int:
    """Writes a server's log of at least this size, and returns the number of calls in it."""
    generator, calls = random.Random(0), 0
    with path.open("wb") as log:
        while log.tell() < size_bytes:
            prefix = f"\x1b[1;36m(Worker pid={generator.randrange(4100, 4108)})\x1b[0;0m "
            m = generator.randint(1, token_counts)
            lines = [CALL.format(m=m, n=n, k=k) for n, k in LAYERS]
            calls += len(lines)
            lines += [line.format(m=m) for line in NOISE]
            log.write("".join(prefix + line for line in lines).encode())
    return calls


def main() -> None:
    parser = argparse.ArgumentParser(description="Time the reading of a large hipBLASLt log.")
    parser.add_argument("--megabytes", type=int, default=1000)
    parser.add_argument("--token-counts", type=int, default=4096, help="distinct values of M")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "server.log"
        calls = write_log(path, arguments.megabytes * 10**6, arguments.token_counts)
        started_s, started_cpu_s = time.perf_counter(), time.process_time()
        workload = read_workload([path], ReadOptions())
        wall_s, cpu_s = time.perf_counter() - started_s, time.process_time() - started_cpu_s
    if sum(workload.calls.values()) != calls:
        raise SystemExit(f"wrote {calls} calls, but read {sum(workload.calls.values())}")
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    print(
        f"{arguments.megabytes} MB, {calls:,} calls, {len(workload.shapes):,} shapes: "
        f"{wall_s:.1f} s ({cpu_s:.1f} s of CPU), peak memory {peak_mb:.0f} MB"
    )


if __name__ == "__main__":
    main()
