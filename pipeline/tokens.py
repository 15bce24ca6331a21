"""Token counts in o200k_base, offline. For other tokenizers they are estimates."""

import binascii
import gzip
import hashlib
import threading
from functools import cache
from importlib import resources
from itertools import count

import tiktoken

from .bounded import Bounded

BYTES_PER_TOKEN = 4  # for rough estimates

_SHA256 = "446a9538cb6c348e3516120d7c08b09f57c36495e2acfffe59a5bf8b0cfb1a2d"
# The encoding's definition of a word: another pattern would give other counts.
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_LEAD, _SUFFIX = r"[^\r\n\p{L}\p{N}]?", r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
_PATTERN = (
    rf"{_LEAD}{_UPPER}*{_LOWER}+{_SUFFIX}|{_LEAD}{_UPPER}+{_LOWER}*{_SUFFIX}"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_SLICE = 16_384  # tiktoken is superlinear on a long run of one character, and panics at 1 MiB
_REMEMBERED = 20_000

_loading = threading.Lock()
_counts = Bounded[tuple[int, int], int](_REMEMBERED)


@cache
def _load() -> tiktoken.Encoding:
    packed = resources.files(__package__).joinpath("data/o200k_base.tiktoken.gz").read_bytes()
    vocabulary = gzip.decompress(packed)
    if hashlib.sha256(vocabulary).hexdigest() != _SHA256:
        raise RuntimeError("the bundled vocabulary is damaged; reinstall thinwire")
    ranks = dict(zip(map(binascii.a2b_base64, vocabulary.split()[::2]), count(), strict=False))
    del packed, vocabulary  # the next step is the process's peak of memory
    loaded = tiktoken.Encoding(
        "o200k_base", pat_str=_PATTERN, mergeable_ranks=ranks, special_tokens={}
    )
    ranks.clear()  # tiktoken has copied it, and would keep these 33 MB only to be pickled
    return loaded


def encoding() -> tiktoken.Encoding:
    with _loading:
        return _load()


def count_tokens(text: str) -> int:
    key = (len(text), hash(text))
    tokens = _counts.get(key)
    if tokens is None:
        encode = encoding().encode_ordinary
        tokens = sum(len(encode(text[at : at + _SLICE])) for at in range(0, len(text), _SLICE))
        _counts.put(key, tokens)
    return tokens
