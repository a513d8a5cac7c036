import pytest

from gemmtune.cli.main import main
from gemmtune.exports.publisher import Publisher
from gemmtune.supervisor import run
from tests.support import shape


@pytest.fixture
def closing(project, monkeypatch, capsys):
    """Runs the tuning command on a journal made by hand, as if nothing were left to tune."""

    def only_publish(request, listener):
        state = project.state()
        listener.notice("Tuning with hipblaslt")
        listener.begun(len(state.started.shapes), 0)
        publisher = Publisher(request.exports, state, state.started.shapes, replace_all=False)
        publisher.publish()
        return run.Ending(state, publisher.rows_written, None, publisher.exports)

    def closing(*options, status=0):
        assert main(["-i", "untuned.csv", "-o", "tuned/tuned.csv", *options]) == status
        return capsys.readouterr()

    project.write_shapes(shape(8))
    monkeypatch.chdir(project.folder)
    monkeypatch.setattr(run, "run", only_publish)
    return closing
