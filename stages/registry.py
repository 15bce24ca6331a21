"""Every stage, in the order in which it runs."""

from .content_hash import refer_back
from .contract import BlockStage
from .json_fold import fold_json
from .line_numbers import unpad_line_numbers
from .line_prefixes import fold_line_prefixes
from .paths import fold_paths
from .repeated_lines import fold_repeated_lines
from .terminal import clean_terminal
from .unwrap import unwrap

BLOCK_STAGES = (
    BlockStage("unwrap", unwrap),
    BlockStage("terminal", clean_terminal),
    BlockStage("json", fold_json),
    BlockStage("line_numbers", unpad_line_numbers),
    BlockStage("repeated_lines", fold_repeated_lines),
    BlockStage("paths", fold_paths),
    BlockStage("line_prefixes", fold_line_prefixes),
    # Last, so that it compares this form with the forms that the model has seen.
    BlockStage("content_hash", refer_back, needs_history=True),
)
