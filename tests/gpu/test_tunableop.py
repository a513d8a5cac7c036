"""Real torch records its GEMMs, gemmtune tunes that file, and torch finds each in the export."""

import json
import sys

from tests.gpu import needs

pytestmark = needs.nvidia_gpu

# M, N and K all differ, so that no swap can pass.
_SERVER = """
import json, os, sys, time
import torch
import torch.nn.functional as F
from torch.cuda import tunable

def ones(*sizes, dtype=torch.bfloat16):
    return torch.ones(*sizes).to(dtype).cuda()

def serve():
    x, w = ones(32, 256), ones(128, 256)
    F.linear(x, w)
    F.linear(x, w, ones(128))
    F.linear(ones(48, 256, dtype=torch.float16), ones(128, 320, dtype=torch.float16)[:, :256])
    torch.bmm(ones(4, 32, 256), ones(4, 256, 128))
    x, w = (ones(rows, 256, dtype=torch.float8_e4m3fn) for rows in (32, 128))
    for sizes in (((), ()), ((32, 1), (1, 128))):
        scale_x, scale_w = (torch.ones(each, device="cuda") for each in sizes)
        torch._scaled_mm(x, w.t(), scale_x, scale_w, out_dtype=torch.bfloat16)
    torch.cuda.synchronize()

serve()
open("recorded", "w").close()
while not os.path.exists("exported"):  # one process for both halves saves an import of torch
    time.sleep(0.05)
accepted = tunable.read_file(sys.argv[1])
serve()  # raises at a row whose solution torch does not know
print(json.dumps({"accepted": accepted, "results": [r[:3] for r in tunable.get_results()]}))
"""
_RECORDING = {
    "PYTORCH_TUNABLEOP_ENABLED": "1",
    "PYTORCH_TUNABLEOP_TUNING": "0",
    "PYTORCH_TUNABLEOP_RECORD_UNTUNED": "1",
}
# Torch sends _scaled_mm through TunableOp on ROCm only. Where it records none, these are tuned
# instead. They follow its headers, and so prove that it accepts them, not that it would ask.
_SCALED = {
    "ScaledGemmTunableOp_Float8_e4m3fn_Float8_e4m3fn_BFloat16_TN,"
    f"tn_128_32_256_ld_256_256_128_rw_{rowwise}_bias_None"
    for rowwise in (0, 1)
}


def signatures(text):
    rows = (line.split(",") for line in text.splitlines())
    return {",".join(row[:2]) for row in rows if "TunableOp" in row[0]}


def test_torch_accepts_our_file_and_it_has_the_signatures_that_torch_recorded(project):
    exported = project.folder / "results0.csv"
    server = project.spawn(sys.executable, "-c", _SERVER, exported, env=_RECORDING)
    server.wait_until((project.folder / "recorded").exists)
    recorded = "".join(path.read_text() for path in project.folder.glob("tunableop_untuned*"))
    print(f"Recorded by torch:\n{recorded}\n{server.stderr}")
    wanted = signatures(recorded) | (set() if "ScaledGemm" in recorded else _SCALED)
    project.input.write_text("\n".join(sorted(wanted)))

    run = project.start("--backend", "cublaslt", "--mp", 1, "--budget", "1s").finish()
    print(run.stderr, run.stdout)
    project.gemmtune("export", project.output, "--format", "tunableop", "--to", "results.csv")
    print(f"Exported:\n{exported.read_text()}")
    (project.folder / "exported").touch()
    server.finish(0)
    print(server.stderr, server.stdout)
    answer = json.loads(server.stdout.splitlines()[-1])

    assert answer["accepted"] is True
    assert signatures(exported.read_text()) == wanted
    assert {f"{op},{sizes}" for op, sizes, _ in answer["results"]} == wanted
    operations = {each.partition("TunableOp")[0] for each in wanted}
    assert operations == {"Gemm", "GemmAndBias", "GemmStridedBatched", "ScaledGemm"}
    assert (len(wanted), run.status) == (6, 0)
