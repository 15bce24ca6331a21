"""Undo each lossless stage from its form alone, as a reader would. No stage code is used."""

import json
import re


def expand_repeats(text):
    lines = []
    for line in text.split("\n"):
        found = re.fullmatch(r"\[the (?:line|(\d+) lines) above repeats? (\d+) more times?\]", line)
        lines += lines[-int(found[1] or 1) :] * int(found[2]) if found else [line]
    return "\n".join(lines)


def expand_prefixes(text):
    lines, prefix, left = [], "", 0
    for line in text.split("\n"):
        found = re.fullmatch(r'\[each of the next (\d+) lines starts with "(.*)"\]', line)
        if found and not left:
            left, prefix = int(found[1]), found[2]
        else:
            lines.append(prefix + line if left else line)
            left = max(0, left - 1)
    return "\n".join(lines)


def expand_paths(text):
    lines = text.split("\n")
    flat, folders = [], []
    for line, following in zip(lines, [*lines[1:], ""], strict=True):
        depth = min(len(folders), (len(line) - len(line.lstrip(" "))) // 2)
        del folders[depth:]
        name = line[2 * depth :]
        if name.endswith("/") and following.startswith("  " * (depth + 1)):
            folders.append(name)
        else:
            flat.append("".join(folders) + name)
    expanded, path = [], None
    for line, following in zip(flat, [*flat[1:], ""], strict=True):
        if path and (number := re.match(r"\d+([:-])", line)):
            expanded.append(path + number[1] + line)
        elif re.fullmatch(r"[^\s:]+:", line) and re.match(r"\d+[:-]", following):
            path = line[:-1]
        else:
            expanded.append(line)
            path = None
    return "\n".join(expanded)


def exact_json(text):
    """Numbers as they were written, and members in order, duplicates included."""

    def number(literal):
        return ("number", literal)

    return json.loads(text, parse_int=number, parse_float=number, object_pairs_hook=tuple)


def expand_json(text):
    """Turns heredocs back into strings, and tables back into objects."""
    heredoc = re.compile(r"<<(TEXT|EOF|END_OF_TEXT)\n(.*?)\n\1\n", re.DOTALL)
    text = heredoc.sub(lambda found: json.dumps(found[2]), text)

    def objects(found):
        keys = json.loads(f"[{found[2]}]")
        rows = found[3].split("\n")
        assert len(rows) == int(found[1])
        members = (zip(keys, _cells(row), strict=True) for row in rows)
        written = (",".join(f"{json.dumps(k)}:{cell}" for k, cell in row) for row in members)
        return "[" + ",".join(f"{{{row}}}" for row in written) + "]"

    table = r"\[<(\d+) objects, one per line, with keys ([^\n]*)>\n(.*?)\n\]"
    return re.sub(table, objects, text, flags=re.DOTALL)


def _cells(row):
    position = 0
    while position < len(row):
        end = json.JSONDecoder().raw_decode(row, position)[1]
        yield row[position:end]
        position = end + 1
