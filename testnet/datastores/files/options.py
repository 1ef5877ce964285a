"""The options that say how a table is written."""

import codecs
from dataclasses import dataclass

from testnet.core import checks
from testnet.core.errors import brief, invalid


@dataclass(frozen=True)
class TableOptions:
    """None means that the reader finds it out."""

    encoding: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    header: bool | int | None = None

    def __post_init__(self) -> None:
        delimiter, header = self.delimiter, self.header
        if delimiter is not None and (not isinstance(delimiter, str) or len(delimiter) != 1 or delimiter in '"\r\n'):
            raise invalid("delimiter", 'one character, such as ";", "\\t", or " " for runs of spaces', brief(delimiter))
        if self.decimal not in (None, ".", ","):
            raise invalid("decimal", '"." or ","', brief(self.decimal))
        if not (header is None or isinstance(header, bool) or (checks.is_integer(header) and header > 0)):
            raise invalid("header", "True, False, or the header's line counted from 1", brief(header))
        try:
            codecs.lookup("utf-8" if self.encoding is None else self.encoding)
        except (LookupError, TypeError) as error:
            raise invalid("encoding", 'a name such as "utf-8" or "cp1251"', brief(self.encoding)) from error
