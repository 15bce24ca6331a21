"""Every stage, in the order in which it runs."""

from .content_hash import refer_back
from .contract import BlockStage, Mode
from .cut import cut_bulk, may_be_cut
from .history import HistoryStage
from .json_fold import fold_json
from .line_numbers import drop_implied_numbers, unpad_line_numbers
from .line_prefixes import fold_line_prefixes
from .paths import fold_paths, shorten_echoed_path
from .prune import prune_cold_history
from .repeated_lines import fold_repeated_lines
from .terminal import clean_terminal
from .unwrap import unwrap

_LOSSY = (Mode.BALANCED, Mode.MAX)

BLOCK_STAGES = (
    BlockStage("unwrap", unwrap, unwraps=True, keeps_lines=True),
    BlockStage("terminal", clean_terminal, unwraps=True),
    BlockStage("cut", cut_bulk, reads_mode=True, withholds=True, modes=_LOSSY, takes=may_be_cut),
    BlockStage("json", fold_json),
    BlockStage("line_numbers", unpad_line_numbers, keeps_lines=True),
    BlockStage("fewer_numbers", drop_implied_numbers, keeps_lines=True, reads_mode=True),
    BlockStage("repeated_lines", fold_repeated_lines),
    BlockStage("paths", fold_paths),
    BlockStage("echo", shorten_echoed_path),
    BlockStage("line_prefixes", fold_line_prefixes, min_tokens_saved=50),
    # Last, so that the form before it can go out if its target is ever gone.
    BlockStage("content_hash", refer_back, needs_history=True),
)
HISTORY_STAGES = (HistoryStage("prune", prune_cold_history, modes=_LOSSY),)
CACHE_MARKS = "cache_marks"  # learns across conversations, so the pipeline runs it by itself
SKELETON = "skeleton"  # runs on files alone, in `optimize`
STAGE_NAMES = (
    *(s.name for s in BLOCK_STAGES),
    SKELETON,
    *(s.name for s in HISTORY_STAGES),
    CACHE_MARKS,
)
LINE_KEEPING_STAGES = frozenset(stage.name for stage in BLOCK_STAGES if stage.keeps_lines)
