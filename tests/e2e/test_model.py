"""Several processes change one sandbox at once. What they are told, and the state that it ends in,
must be what some order of their steps gives in a model of the manual's table of verbs."""

import contextlib
import functools
import itertools
import subprocess

from harness import PATIENCE
from soak import chance, rounds

OK, REFUSED = True, False
# What a verb does in each state: the state that it makes, and its answer, or the next thing that it
# does. In any state that is not listed, it waits.
GONE = {"removed": ("removed", REFUSED)}
ENDED = {"stopped": ("stopped", OK), "removed": ("removed", OK)}
STOP = dict.fromkeys(["running", "paused", "resuming"], ("stopping", "stop")) | ENDED
IDLE = {"stopping": ("stopping", REFUSED), "stopped": ("stopped", REFUSED)} | GONE
STEPS = {
    "start": {
        "running": ("running", OK),
        "paused": ("running", OK),
        "stopped": ("resuming", "await start"),
    }
    | GONE,
    "await start": {state: (state, OK) for state in ("running", "paused", "stopping", "stopped")}
    | {"removed": ("removed", OK)},
    "stop": STOP,
    "kill": STOP,
    "pause": {"running": ("paused", OK), "paused": ("paused", OK)} | IDLE,
    "resume": {"running": ("running", OK), "paused": ("running", OK)} | IDLE,
    "exec": {"running": ("running", OK), "paused": ("paused", REFUSED)} | IDLE,
    "rm": {state: (state, REFUSED) for state in ("running", "paused", "resuming", "stopping")}
    | {"stopped": ("removed", OK), "removed": ("removed", OK)},
    "rm -f": dict.fromkeys(["running", "paused", "resuming"], ("stopping", "rm -f"))
    | {"stopped": ("removed", OK), "removed": ("removed", OK)},
}
BY_ITSELF = {"resuming": "running", "stopping": "stopped"}
# A record catches up only when somebody looks, so its history may skip states; these it never has.
NEVER = {
    "stopping": {"running", "paused", "resuming"},
    "stopped": {"running", "paused", "stopping"},
    "removing": {"running", "paused", "resuming", "stopping", "stopped"},
    "removed": {"running", "paused", "resuming", "stopping", "stopped", "removing"},
}
ODDS = {"start": 8, "stop": 3, "kill": 3, "pause": 4, "resume": 4, "exec": 4, "rm": 1, "rm -f": 1}


@functools.cache
def outcomes(state, callers):
    """Every (state, answers) that can come of it. A caller is its next step, or its answer."""
    found = set(outcomes(BY_ITSELF[state], callers)) if state in BY_ITSELF else set()
    for index, step in enumerate(callers):
        if state in STEPS.get(step, {}):
            after, then = STEPS[step][state]
            found |= outcomes(after, (*callers[:index], then, *callers[index + 1 :]))
    return found or {(state, callers)}


def thaw_for_a_moment(cloche, box, commands):
    """A pause may freeze a command that it did not refuse, which then waits for a resume."""
    with contextlib.suppress(subprocess.TimeoutExpired):
        for caller in commands:
            caller.wait(PATIENCE / 6)
    if any(caller.poll() is None for caller in commands) and cloche.state(box) == "paused":
        cloche.out("resume", box)
        for caller in commands:
            caller.wait(PATIENCE)
        cloche.out("pause", box)


def race(cloche, box, verbs):
    with contextlib.ExitStack() as stack:
        lines = [[*verb.split(), box, *["true"] * (verb == "exec")] for verb in verbs]
        callers = [stack.enter_context(cloche.spawn(*words)) for words in lines]
        commands = [caller for caller, verb in zip(callers, verbs, strict=True) if verb == "exec"]
        for caller in set(callers) - set(commands):
            caller.wait(PATIENCE)
        if "pause" in verbs:
            thaw_for_a_moment(cloche, box, commands)
        said = [caller.communicate(timeout=PATIENCE)[1].decode() for caller in callers]
    # A command that a stop has killed was not refused.
    return tuple(caller.returncode != 125 for caller in callers), said


def test_the_model_tells_a_wrong_outcome_from_a_right_one():
    assert outcomes("paused", ("exec", "resume")) == {
        ("running", (OK, OK)),
        ("running", (REFUSED, OK)),
    }
    assert ("running", (OK, OK)) not in outcomes("running", ("rm -f", "start"))


def test_racing_processes_see_only_what_the_table_allows(cloche, server, busybox):
    server.ok("GET", "/events")  # from now on they are kept
    dice, state, visited = chance("model"), "removed", set()
    for _ in range(rounds(150, 5000)):
        if state == "removed":
            box, state = cloche.create(image=busybox), "running"
        verbs = tuple(dice.choices(list(ODDS), list(ODDS.values()), k=dice.randint(1, 4)))
        answers, said = race(cloche, box, verbs)
        after = cloche.state(box)
        assert (after, answers) in outcomes(state, verbs), (state, verbs, said)
        visited.add(state := after)
    assert visited == {"running", "paused", "stopped", "removed"}

    events = cloche.sql("SELECT sandbox, state FROM events ORDER BY sandbox, sequence")
    moves = {(a[1], b[1]) for a, b in itertools.pairwise(events) if a[0] == b[0]}
    assert ("stopped", "resuming") in moves
    assert [(first, second) for first, second in moves if second in NEVER.get(first, ())] == []
