"""How a model is called."""

from dataclasses import dataclass

from testnet.core.batch import Key


@dataclass(frozen=True)
class Parameters:
    positional: tuple[str, ...] = ()
    named: frozenset[str] = frozenset()
    required: frozenset[str] = frozenset()
    any_positional: bool = False
    any_keyword: bool = False
    """Whether it has a use for inputs that it does not name."""
    mask: str | None = None
    lengths: str | None = None

    @property
    def auxiliary(self) -> set[str]:
        return {name for name in (self.mask, self.lengths) if name}

    @property
    def mask_marks_padding(self) -> bool:
        return self.mask is not None and self.mask.endswith("padding_mask")

    def name(self, key: Key) -> str | None:
        """The parameter that the input with this key goes to."""
        return key if isinstance(key, str) else self.positional[key] if key < len(self.positional) else None

    def input_count(self, available: int) -> int:
        """How many of an item's first `available` parts are inputs.

        Optional parameters get none, so that a label cannot reach the model, except those known to take inputs.
        """
        if self.any_positional and not self.positional:
            return available
        wanted = self.required | self.auxiliary | {"token_type_ids"}
        count = 1
        while count < min(available, len(self.positional)) and self.positional[count] in wanted:
            count += 1
        return count
