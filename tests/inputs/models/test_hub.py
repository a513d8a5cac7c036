"""A Hugging Face id, through the real client and a hub of the test's own."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from zlib import crc32

import pytest

from gemmtune.inputs.models.hub import is_hub_id
from gemmtune.journal.files import default_output
from tests.inputs.models.test_models import LLAMA

FILES = {
    "/acme/Tiny-3.1-FP8/config.json": json.dumps(LLAMA).encode(),
    "/acme/Tiny-3.1-FP8/hf_quant_config.json": b'{"quantization": {"quant_algo": "FP8"}}',
    "/acme/Tiny-3.1-FP8/model.safetensors": b"weights",
    "/acme/plain/config.json": json.dumps(LLAMA).encode(),
}
_ERRORS = {"gated": (403, "GatedRepo"), "absent": (404, "RepoNotFound")}


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        _, organisation, model, *_ = self.path.split("/")
        name = self.path.rpartition("/")[2]
        self.server.asked.append(name)
        content = FILES.get(f"/{organisation}/{model}/{name}", b"")
        status, code = (200, "") if content else _ERRORS.get(model, (404, "EntryNotFound"))
        self.send_response(status)
        headers = {"X-Repo-Commit": "c" * 40, "ETag": f'"{crc32(content)}"', "X-Error-Code": code}
        for header, value in (headers | {"Content-Length": str(len(content))}).items():
            self.send_header(header, value)
        self.end_headers()
        return content

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub():
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.asked = []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def shapes(project, hub):
    def run(*sources, status=0, offline="0"):
        env = {
            **{"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "NO_PROXY": "127.0.0.1"},
            **{"HF_HOME": str(project.folder / "hf"), "HF_HUB_OFFLINE": offline, "HF_TOKEN": ""},
            **{"HF_HUB_CACHE": str(project.folder / "hf" / "hub"), "no_proxy": "127.0.0.1"},
        }
        return project.gemmtune("shapes", *sources, "--json", "--m", 8, status=status, env=env)

    return run


def test_only_config_files_are_fetched_and_then_the_cache_answers(shapes, hub):
    first = shapes("acme/Tiny-3.1-FP8", "acme/plain").stdout
    found = {(e["model"], e["dtype"]) for e in json.loads(first)["shapes"] if e["n"] == 768}
    assert found == {("acme/Tiny-3.1-FP8", "float8_e4m3fn"), ("acme/plain", "float16")}
    assert {"config.json", "hf_quant_config.json"} <= set(hub.asked)
    assert "model.safetensors" not in hub.asked
    hub.asked.clear()
    assert shapes("acme/Tiny-3.1-FP8", "acme/plain").stdout == first and not hub.asked


def test_each_failure_has_its_own_message(shapes, hub):
    errors = shapes("acme/gated", "acme/absent", "acme/empty", status=2).stderr
    assert (
        "acme/gated: is gated" in errors
        and "acme/empty: no such file, and no config.json" in errors
    )
    assert "acme/absent: no such file, and no such model" in errors and "Traceback" not in errors
    assert "HF_HUB_OFFLINE is set" in shapes("acme/plain", status=2, offline="1").stderr
    hub.shutdown()
    hub.server_close()
    (line,) = shapes("acme/plain", status=2).stderr.splitlines()
    assert "the hub cannot be reached" in line


def test_mistyped_path_is_not_taken_for_an_id():
    Path("models").mkdir()
    paths = ("lists/untuned.csv", "models/llama", "llama", "a/b/c", "/a/b", "../b")
    assert not any(is_hub_id(Path(each)) for each in paths)


def test_default_output_keeps_the_dot_in_an_id():
    assert default_output(Path("acme/Tiny-3.1-FP8")) == Path("tuned/Tiny-3.1-FP8_tuned.csv")
