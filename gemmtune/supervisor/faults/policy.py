"""Who is to blame: the kernel, the GPU or the machine. Nothing here changes anything.

death ─▶ suspect ─▶ retrial ─┬─ faults clearly more often than the controls ─▶ convicted
  │                          └─ passes ─┬─ a predecessor is convicted ─▶ cleared
  ├─▶ its predecessors are replayed     ├─ its GPU is retired ─▶ cleared
  └─▶ its GPU runs a control            ├─ faults are scattered over the machine ─▶ cleared
                                        └─ else it stays a suspect
"""

from gemmtune.supervisor.faults import assignment, conclusions, deaths, job_ends
from gemmtune.supervisor.faults.situation import (
    Action,
    Changed,
    Died,
    Idle,
    JobEnded,
    Lost,
    PolicyEvent,
    Resumed,
    Situation,
)


def decide(situation: Situation, event: PolicyEvent) -> list[Action]:
    match event:
        case Idle(device):
            return assignment.next_job(situation, situation.gpus[device])
        case Died():
            return list(deaths.on_death(situation, event))
        case Lost():
            return list(deaths.on_lost(situation, event))
        case JobEnded(device, report):
            return list(job_ends.on_job_end(situation, situation.gpus[device], report))
        case Resumed(time):
            return list(deaths.on_resume(situation, time))
        case Changed():
            return conclusions.next_conclusion(situation)
