"""Every loop has a bound, and blame falls only where it belongs."""

from itertools import count

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gemmtune.errors import UnusableDeviceError
from gemmtune.ipc.messages import Control, Death, Postponed, Trial, Tried, Tune
from gemmtune.journal.records import Cause
from gemmtune.supervisor.scheduling.plan import Plan
from tests.supervisor.scripted import Scripted, death_in
from tests.support import shape

SHAPES = Plan([shape(m) for m in (50, 40, 30, 20, 10)]).in_order()
FIRST, LAST = SHAPES[0], SHAPES[-1]


def tunes(job, which=None):
    return isinstance(job, Tune) and which in (None, job.shape)


def winners(script):
    return {row.shape: row.solution.index for row in script.state.rows()}


def once(mishap):
    happened = []

    def first_time_only(*situation):
        if not happened and (answer := mishap(*situation)):
            happened.append(answer)
            return answer
        return None

    return first_time_only


@pytest.mark.parametrize("cause", [Cause.OUTSIDE, Cause.OUT_OF_MEMORY, Cause.OUR_ERROR, None])
def test_setbacks_that_are_nobodys_fault_get_three_retries(cause):
    script = Scripted(SHAPES).run(
        lambda _, job, solution: (
            tunes(job, FIRST) and (death_in(solution, cause) if cause else Postponed("full"))
        )
    )
    assert sum(tunes(job, FIRST) for job in script.jobs) == 4
    assert "3 retries" in script.state.failures[FIRST].reason
    assert winners(script) == dict.fromkeys(SHAPES[1:], 0) and not script.state.quarantine


@pytest.mark.parametrize(("progressed", "quarantined"), [(False, 20), (True, 30)])
def test_twenty_faults_fail_a_shape_only_if_nothing_passed_between(progressed, quarantined):
    script = Scripted(SHAPES).run(
        lambda _, job, solution: (
            tunes(job, LAST)
            and solution.index < 30
            and death_in(solution, Cause.MEMORY_FAULT, progressed=progressed)
        )
    )
    assert len(script.state.quarantine) == quarantined
    assert winners(script) == dict.fromkeys(SHAPES if progressed else SHAPES[:-1], quarantined)


def test_run_stops_when_its_first_shapes_are_all_hopeless():
    script = Scripted(SHAPES)
    with pytest.raises(UnusableDeviceError, match="first 3 shapes"):
        script.run(lambda _, job, solution: job and death_in(solution, Cause.MEMORY_FAULT))
    assert len(script.state.quarantine) == 60


def test_unreaped_worker_retires_its_gpu_and_gets_no_successor():
    script = Scripted(SHAPES, gpus=2).run(
        lambda device, job, solution: (
            job and device.number and death_in(solution, Cause.DEADLINE, unreaped=True)
        )
    )
    assert [each.device.number for each in script.state.retired] == [1] and script.starts[1] == 1
    assert winners(script) == dict.fromkeys(SHAPES, 0)


def test_gpu_whose_workers_never_start_is_retired():
    script = Scripted(SHAPES, gpus=2).run(lambda device, *_: device.number and Death(Cause.EXIT))
    assert [each.device.number for each in script.state.retired] == [1] and script.starts[1] == 4
    assert winners(script) == dict.fromkeys(SHAPES, 0)


def test_losing_the_last_gpu_stops_the_run_and_keeps_its_results():
    script = Scripted(SHAPES)
    with pytest.raises(UnusableDeviceError, match=r"no usable GPU is left.*resumes"):
        script.run(lambda _, job, solution: tunes(job, LAST) and death_in(solution, Cause.ECC))
    assert winners(script) == dict.fromkeys(SHAPES[:-1], 0)
    assert not script.state.quarantine


def test_control_that_faults_on_a_sound_gpu_is_quarantined():
    def mishap(_, job, solution):
        if tunes(job, LAST) and not script.starts[0] > 1:
            return Death(Cause.OUTSIDE)
        is_first_control = isinstance(job, Control) and script.starts[0] == 2
        return is_first_control and death_in(solution, Cause.MEMORY_FAULT)

    script = Scripted(SHAPES)
    assert winners(script.run(mishap)) == dict.fromkeys(SHAPES, 1) and not script.state.retired


@pytest.mark.parametrize("cause", [Cause.DEADLINE, Cause.EXIT, Cause.RESET])
def test_only_solution_is_not_lost_to_other_shapes_while_it_awaits_its_trial(cause):
    script = Scripted(SHAPES, gpus=2, solutions=1).run(
        once(lambda _, job, solution: job and death_in(solution, cause))
    )
    assert winners(script) == dict.fromkeys(SHAPES, 0) and not script.state.failures


@pytest.mark.parametrize("cause", [Cause.DEADLINE, Cause.EXIT, Cause.RESET])
def test_earlier_winner_convicted_at_its_trial_is_elected_again(cause):
    script = Scripted(SHAPES).run(
        lambda _, job, solution: (
            job and (job.shape, solution.index) == (LAST, 0) and death_in(solution, cause)
        )
    )
    assert winners(script) == dict.fromkeys(SHAPES, 1)


def test_hunt_for_a_spoiler_ends_once_it_stops_narrowing():
    script = Scripted([FIRST]).run(
        lambda _, job, solution: (
            job and solution.index == 0 and death_in(solution, Cause.WRONG, predecessors=(5, 6))
        )
    )
    assert winners(script) == {FIRST: 1} and list(script.state.rejected[FIRST]) == [0]


def test_shapes_that_failed_on_a_bad_gpus_word_are_tuned_after_its_retirement():
    def mishap(device, job, solution):
        cause = Cause.ECC if script.state.quarantine else Cause.MEMORY_FAULT
        if device.number and script.state.quarantine:
            return Death(cause)
        return device.number and job and death_in(solution, cause)

    script = Scripted(SHAPES, gpus=2, solutions=1)
    assert winners(script.run(mishap)) == dict.fromkeys(SHAPES, 0) and not script.state.quarantine


def tuned_while_the_largest_anchor_lags(lag_rounds):
    shapes = [shape(m) for m in range(16, 801, 16)]
    script, rounds = Scripted(shapes, gpus=2), count()

    def who_answers(due):
        is_lagging = 0 < next(rounds) <= lag_rounds and len(due) > 1
        return [device for device in due if not device.number or not is_lagging]

    assert len(winners(script.run(lambda *_: None, who_answers))) == len(shapes)
    assert len(script.jobs) == len(shapes) and script.jobs[1].shape == shapes[-1]
    return [job for job in script.jobs if job.shape not in Plan(shapes).anchors]


def test_shapes_stand_aside_for_their_anchor_and_then_go_first():
    jobs = tuned_while_the_largest_anchor_lags(lag_rounds=12)
    assert all(job.hints.bracketed for job in jobs)
    sizes = [job.shape.m for job in jobs]
    assert 0 < sizes.index(max(sizes)) < 12


def test_no_gpu_stands_idle_for_an_anchor():
    jobs = tuned_while_the_largest_anchor_lags(lag_rounds=1000)
    in_full = [job.shape.m for job in jobs if not job.hints.bracketed]
    assert in_full[0] == max(job.shape.m for job in jobs)


MISHAPS = st.one_of(
    st.none(),
    st.sampled_from(["no memory", "flaw"]),
    st.tuples(st.sampled_from(list(Cause)), st.booleans(), st.booleans()),
)


@settings(max_examples=200)
@given(
    mishaps=st.lists(MISHAPS, max_size=40),
    repeats=st.booleans(),
    gpus=st.integers(1, 3),
    solutions=st.integers(1, 4),
    rng=st.randoms(use_true_random=True),
)
def test_any_sequence_of_deaths_ends_with_every_shape_accounted_for(
    mishaps, repeats, gpus, solutions, rng
):
    upcoming, in_flight_at_a_death = list(mishaps), set()

    def mishap(_, job, solution):
        if repeats and not upcoming:
            upcoming.extend(mishaps)
        match upcoming.pop(0) if upcoming else None:
            case "no memory" if job:
                return Postponed("full")
            case "flaw" if isinstance(job, Trial):
                return Tried("wrong")
            case (cause, in_flight, together):
                if not (in_flight and job):
                    return Death(cause, together=together)
                if cause not in (Cause.OUTSIDE, Cause.OUT_OF_MEMORY, Cause.OUR_ERROR):
                    in_flight_at_a_death.add(solution)
                return death_in(solution, cause, together=together)
        return None

    script = Scripted(SHAPES, gpus, solutions)
    try:
        script.run(mishap, who_answers=lambda due: rng.sample(due, rng.randint(1, len(due))))
    except UnusableDeviceError:
        assert len(script.state.retired) == gpus
    else:
        assert all(script.state.row(each) or each in script.state.failures for each in SHAPES)
    assert {entry.solution for entry in script.state.quarantine.values()} <= in_flight_at_a_death
