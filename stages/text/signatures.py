"""Which lines of code declare something. The drift gate requires that they all survive.

This reads lines and uses no parser, so it works on fragments and on any language, and it checks
a skeleton by other means than those that made it.
"""

import re
from collections import Counter

_OUTLINE_INDENT = 4  # deeper declarations are local to a function's body
_WIDTH = 400
_MODIFIERS = (
    r"(?:(?:export|default|declare|pub(?:\([\w :]+\))?|public|protected|private|static|abstract"
    r'|final|sealed|async|unsafe|const|extern(?: "\w+")?|override|get|set) ){0,5}'
)
_CONTROL = r"(?:if|for|while|switch|catch|with|match|return|synchronized|try|func|function)\b"
_FORMS = (
    r"(?:def|fn|function\*?) \*?[\w$]+ ?[(<\[]",
    r"func (?:\([^()]*\) )?\w+[(\[]",
    r"(?:class|interface|struct|enum|trait|record) [\w$]+"
    r"(?:[(:<\[;]| ?\{| (?:extends|implements)\b|$)",
    r"impl(?:<| [\w:]+(?:<| for | \{))",
    r"type \w+(?:\[[^\]]*\])? (?:struct|interface)\b",
    # A Java method, then a JavaScript method, then a named arrow function.
    r"(?:public|protected|private) [\w$<>\[\],.?& ]+\(",
    rf"(?!{_CONTROL})(?:[\w<>\[\]]+ )?(?<!new )(?<!else )(?!{_CONTROL})[\w$#]+\([^()]*\)"
    r"(?:: [^(){}=]+| throws [\w., ]+)? \{$",
    r"(?:const|let) [\w$]+ = (?:async )?\([^()]*\)(?:: [^=]+)? =>",
)
_DECLARATION = re.compile(f"{_MODIFIERS}(?:{'|'.join(_FORMS)})")


def declares(line: str) -> bool:
    words = line.lstrip()
    indent = line[: len(line) - len(words)].expandtabs(_OUTLINE_INDENT)
    return len(indent) <= _OUTLINE_INDENT and bool(_DECLARATION.match(words[:_WIDTH].rstrip()))


def signatures(code: str) -> set[str]:
    """Numbered, since two classes can declare the same method. `code` has no line numbers."""
    heads = Counter(line.partition("{")[0].strip() for line in code.split("\n") if declares(line))
    return {f"{head} #{number}" for head, count in heads.items() for number in range(count)}
