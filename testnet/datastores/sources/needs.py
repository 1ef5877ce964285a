"""What a source has to know about the call in order to tell inputs from targets."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from testnet.core.batch import Key
from testnet.core.errors import brief, invalid
from testnet.core.options import Options
from testnet.core.parameters import Parameters
from testnet.core.sharing import Share
from testnet.formats.parser import input_formats


@dataclass(frozen=True)
class Needs:
    options: Options
    parameters: Parameters
    scores: bool
    """Whether targets are wanted."""
    targets_optional: bool
    input_names: tuple[str, ...] | None
    output_names: tuple[str, ...] | None
    input_formats: Any
    feature_names: tuple[Hashable, ...] | None
    categories: Any
    target_name: Hashable
    table_transform: Callable[[Any], Any] | None
    image_channels: Callable[[], int | None]
    image_transform: Callable[[], Callable[[Any], Any] | None]
    share: Share = Share()
    target_keys: tuple[str, ...] = ()
    """The entries of dict items that the caller has named as the targets."""
    described: tuple[Hashable, ...] | None = None
    """The columns or entries that describe the observations, and are no inputs. None: no description is kept."""
    passed_apart: str | None = None
    """An argument beside the targets and weights that pairs with the observations by position."""

    def name_inputs(self, inputs: dict[Key, Any]) -> dict[Key, Any]:
        """The inputs under the declared names, in the declared order."""
        names = self.input_names
        if names is None:
            return inputs
        if set(names) <= set(inputs) <= {*names, *self.parameters.auxiliary}:
            return {name: inputs[name] for name in names} | inputs
        if list(inputs) != list(range(len(names))):
            raise invalid("data", f"the network's inputs {list(names)}", brief(list(inputs)))
        return dict(zip(names, inputs.values(), strict=True))

    def formats(self, value: Any, keys: Sequence[Key], argument: str) -> dict[Key, str | None]:
        return input_formats(value, keys, self.parameters, argument)
