"""Add thinwire's one marked block to a shell's profile, and take it out again.

The block says all that is needed to undo it, so nothing is kept elsewhere.
"""

import re
from dataclasses import dataclass

from ...store.config.files import UserFile
from ...store.errors import UserError
from .shells import Shell

_OPENING, _CLOSING = "# >>> thinwire >>>", "# <<< thinwire <<<"
_PURPOSE = "# Sends coding clients through thinwire. `thinwire uninstall` removes this {}.\n"
_MARKER = re.compile(rf"^[ \t]*({_OPENING}|{_CLOSING})[ \t]*\r?$\n?", re.M)
_ANY_PYTHON = "ANY_PYTHON"


class Profile(UserFile):
    @property
    def block(self) -> str | None:
        return self._parts()[1] or None

    @property
    def outside_block(self) -> str:
        before, _, after = self._parts()
        return before + after

    def with_block(self, shell: Shell, python: str) -> "Change":
        """An earlier block is renewed where it stands, around the lines that the user added."""
        if self.is_utf16 and not shell.takes_crlf:
            raise UserError(f"{self.path} is in UTF-16, which {shell.name} cannot read")
        before, old, after = self._parts()
        # In other shells, a carriage return would become part of each command.
        newline = "\r\n" if shell.takes_crlf and "\r\n" in (old or before) else "\n"
        commands = shell.functions(python)
        block = marked(commands, self.text is None or self._made_the_file).replace("\n", newline)
        if not old:
            return Change(self, before + newline + block if before else block, commands)
        lines, own = _lines(old), self._own_lines(shell)
        if len(own) < len(_lines(block)):
            kept = self._users_lines(shell)
            return Change(self, before + block + kept + after, commands, kept)
        for index, line in zip(own, _lines(block), strict=True):
            lines[index] = line
        return Change(self, before + "".join(lines) + after, commands)

    def without_block(self, shell: Shell) -> "Change":
        before, block, after = self._parts()
        lines, kept = _lines(block), self._users_lines(shell)
        own = (lines[index].rstrip("\r\n") for index in self._own_lines(shell))
        commands = "".join(f"{line}\n" for line in own if not line.lstrip().startswith("#"))
        after = kept + after
        shorter = before.removesuffix("\r\n" if block.endswith("\r\n") else "\n")
        if not after or shorter.endswith("\n"):  # or the user's later lines would join an earlier
            before = shorter
        is_gone = self._made_the_file and not before + after and not self.path.is_symlink()
        return Change(self, None if is_gone else before + after, commands, kept)

    @property
    def _made_the_file(self) -> bool:
        return _PURPOSE.format("file").strip() in (self.block or "")

    def _written(self, shell: Shell) -> list[str]:
        return marked(shell.functions(_ANY_PYTHON), self._made_the_file).splitlines()

    def _own_lines(self, shell: Shell) -> list[int]:
        """The indices of the block's lines that thinwire wrote, for whichever Python."""
        lines, found = [line.strip() for line in _lines(self.block or "")], [-1]
        for written in self._written(shell):
            pattern = re.sub(f"'?{_ANY_PYTHON}'?", ".+", re.escape(written.strip()))
            later = range(found[-1] + 1, len(lines))
            found += [index for index in later if re.fullmatch(pattern, lines[index])][:1]
        return found[1:]

    def _users_lines(self, shell: Shell) -> str:
        """The block's other lines, as they can stand without it.

        If any is a part of thinwire's commands, they become comments: alone they could be a
        syntax error, or start a client in every new shell.
        """
        lines, own = _lines(self.block or ""), self._own_lines(shell)
        others = {n: line for n, line in enumerate(lines) if n not in own}
        code = [n for n, line in others.items() if line.strip()[:1] not in ("", "#")]
        is_intact = len(own) == len(self._written(shell))
        # The first two of its lines and the last are comments.
        if not is_intact or any(own[2] < n < own[-2] for n in code):
            others |= {n: f"# {others[n]}" for n in code}
        kept = "".join(others.values())
        return kept if kept.strip() else ""

    def _parts(self) -> tuple[str, str, str]:
        """What stands before the block, the block, and what stands after it."""
        text = self.text or ""
        markers = list(_MARKER.finditer(text))
        if not markers:
            return text, "", ""
        if [marker[1] for marker in markers] != [_OPENING, _CLOSING]:
            raise UserError(
                f'{self.path} should have one line "{_OPENING}" and then one "{_CLOSING}".'
                " Remove thinwire's lines from it by hand"
            )
        start, end = markers[0].start(1), markers[1].end()
        return text[:start], text[start:end], text[end:]


@dataclass(frozen=True, slots=True)
class Change:
    profile: Profile
    text: str | None  # None deletes the file
    commands: str  # that are added or removed
    kept: str = ""  # the user's lines that move out of the block

    @property
    def is_needed(self) -> bool:
        return self.text != self.profile.text

    def apply(self) -> None:
        self.profile.save(self.text)


def marked(functions: str, is_whole_file: bool = False) -> str:
    purpose = _PURPOSE.format("file" if is_whole_file else "block")
    return f"{_OPENING}\n{purpose}{functions}{_CLOSING}\n"


def _lines(text: str) -> list[str]:
    return re.findall(r"[^\n]*\n|[^\n]+", text)
