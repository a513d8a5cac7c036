import json

import pytest

from gemmtune.inputs.models import built


@pytest.fixture
def built_in_this_process(monkeypatch):
    """Saves a child's import of torch for each model. One test runs the real child."""
    pytest.importorskip("transformers")
    from gemmtune.inputs.models.meta_device import answer

    def build(config):
        if isinstance(found := answer(json.dumps(config.values)), str):
            raise ValueError(found)
        return found

    monkeypatch.setattr(built, "build_in_child", build)
