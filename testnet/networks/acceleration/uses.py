"""Who reads and writes each value of a tape, and when."""

from collections import defaultdict

from testnet.networks.tape import MAYBE_VIEWS, Step, Tape, Value


class Uses:
    def __init__(self, tape: Tape, steps: list[Step]) -> None:
        self.steps = steps
        self.position = {step: at for at, step in enumerate(steps)}
        self.made_at = {value: at for at, step in enumerate(steps) for value in step.results}
        self.readers: dict[Value, list[Step | None]] = defaultdict(list)
        """None stands for the caller, who reads the outputs."""
        self.last_read: dict[Value, int] = defaultdict(int)
        self.aliases: dict[Value, set[Value]] = defaultdict(set)
        """By root, as `writes` is."""
        self.writes: dict[Value, list[int]] = defaultdict(list)
        for at, step in enumerate([*steps, None]):
            for value in step.reads if step else tape.outputs.values():
                self.readers[value].append(step)
                self.last_read[value] = at
                self.aliases[value.root].add(value)
            for value in step.written if step else ():
                self.writes[value.root].append(at)

    def read_after(self, value: Value, at: int) -> bool:
        """Whether what is on this value's memory before step `at` is read after it."""
        return any(self.made_at.get(each, -1) < at < self.last_read[each] for each in self.aliases[value.root])


def memory_order_hazard(tape: Tape) -> str | None:
    """How the model would notice that the kernels change the order of tensors in memory, if it would."""
    uses = Uses(tape, tape.steps)
    uncertain = {step.reads[0].root for step in tape.steps if step.name in MAYBE_VIEWS}
    for at, step in enumerate(tape.steps):
        if "strided" in step.name:
            return f"it uses {step.name}"
        if any(value.root in uncertain and uses.read_after(value, at) for value in step.written):
            return "it writes through a reshaped view"
    return None
