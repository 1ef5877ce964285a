"""Data formats such as ``"SSCB"``, and the encoding of labels."""

from testnet.formats.encoding import onehotencode, scores2label
from testnet.formats.formatted import dlarray
from testnet.formats.padding import padsequences
from testnet.formats.parser import parse_format

__all__ = ["dlarray", "onehotencode", "padsequences", "parse_format", "scores2label"]
