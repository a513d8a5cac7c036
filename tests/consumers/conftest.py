import pytest


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for variable in ("GTUNE_TP", "GTUNE_BATCH_SIZE"):
        monkeypatch.delenv(variable, raising=False)
