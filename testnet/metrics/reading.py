"""How to read one output's scores and targets."""

from collections.abc import Hashable
from dataclasses import dataclass

from testnet.core.checks import is_integer
from testnet.core.errors import brief, invalid
from testnet.formats.labels import name_key


@dataclass(frozen=True)
class Reading:
    """Some of this may be known only once the values have been seen, so a run may follow several readings."""

    channels: int
    logits: bool = False
    multilabel: bool = False
    """Whether a case may be of several classes. Never with one channel, which stands for two classes."""
    indexed: bool = False
    """Whether the targets are class labels, and not a value for each channel."""
    class_names: tuple[Hashable, ...] | None = None
    ignored: tuple[int, ...] = ()

    @property
    def classes(self) -> int:
        return max(self.channels, 2)

    @property
    def activation(self) -> str:
        """What turns the outputs into probabilities."""
        if not self.logits:
            return "none"
        return "sigmoid" if self.multilabel or self.channels == 1 else "softmax"

    def class_index(self, name: Hashable) -> int:
        """The class of this name or, for an integer that is no name, of this index."""
        keys = [name_key(each) for each in self.class_names or ()]
        if keys.count(name_key(name)) == 1:
            return keys.index(name_key(name))
        numbered = any(map(is_integer, self.class_names or ()))
        if isinstance(name, int) and not numbered and 0 <= name < self.classes:
            return int(name)
        expected = f"a name that occurs once in {brief(self.class_names)}" if keys else f"an index below {self.classes}"
        raise invalid("class_name", expected, brief(name), "" if keys else "To use names, pass class_names.")
