"""How much `thinwire optimize --mode max` removes from real source, and whether it is still code.

    python benchmarks/optimize.py [FOLDER...]

With no folder, it measures this Python's `asyncio`. The checks use parsers that thinwire does
not: Python's own, and the TypeScript compiler, which `node` must be able to require.
Exits 1 if a folder saves less than 40%, a file stops parsing, or a signature is lost.
"""

import ast
import asyncio
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

TARGET = 40
# Prints each file's number of syntax errors, and the head of each named declaration.
OUTLINE_TYPESCRIPT = """
const ts = require("typescript");
const outline = ([name, text]) => {
  const file = ts.createSourceFile(name, text, ts.ScriptTarget.Latest, true);
  const heads = [];
  const visit = (node) => {
    const owner = ts.isVariableDeclaration(node.parent ?? file) && node.parent.initializer === node;
    const name = node.name ?? (owner ? node.parent.name : undefined);
    const isCallable = ts.isFunctionLike(node) && (owner || !ts.isFunctionExpression(node));
    if (name && (isCallable || ts.isClassDeclaration(node) || ts.isInterfaceDeclaration(node))) {
      const parameters = (node.parameters ?? []).map((parameter) => parameter.name.getText());
      heads.push(`${name.getText()}(${parameters})`);
    }
    ts.forEachChild(node, visit);
  };
  visit(file);
  return [file.parseDiagnostics.length, heads];
};
console.log(JSON.stringify(JSON.parse(require("fs").readFileSync(0, "utf8")).map(outline)));
"""


def outline_python(files):
    for name, text in files:
        try:
            compile(text, name, "exec")
        except SyntaxError:
            yield 1, []
            continue
        nodes = [node for node in ast.walk(ast.parse(text)) if hasattr(node, "decorator_list")]
        yield 0, sorted(node.name + ast.dump(getattr(node, "args", ast.Pass())) for node in nodes)


def outline_typescript(files):
    command = ["node", "-e", OUTLINE_TYPESCRIPT]
    return json.loads(subprocess.check_output(command, input=json.dumps(files).encode()))


def measure(folder, home):
    command = [sys.executable, "-m", "thinwire.cli", "optimize", "--mode", "max", "--json", "."]
    done = subprocess.run(
        command,
        cwd=folder,
        env=os.environ | {"THINWIRE_HOME": home},
        capture_output=True,
        check=True,
    )
    result = json.loads(done.stdout)
    signatures, faulty = 0, []
    checks = {("python",): outline_python, ("typescript", "tsx", "javascript"): outline_typescript}
    for languages, outline in checks.items():
        after = [(f["name"], f["text"]) for f in result["files"] if f["language"] in languages]
        if not after:
            continue
        before = [(name, (folder / name).read_text(encoding="utf-8")) for name, _ in after]
        for (name, _), old, new in zip(after, outline(before), outline(after), strict=True):
            signatures += len(old[1])
            if old != new:
                faulty.append(name)
    print(
        f"{folder}: {len(result['files'])} files, {result['tokens_in']} tokens in,"
        f" {result['tokens_out']} out, {result['tokens_saved']}% saved;"
        f" {signatures} signatures checked; files that differ: {faulty or 'none'}"
    )
    return result["tokens_saved"] >= TARGET and not faulty


def main():
    folders = [Path(name) for name in sys.argv[1:]] or [Path(asyncio.__file__).parent]
    with tempfile.TemporaryDirectory() as home:
        passed = [measure(folder, home) for folder in folders]
    sys.exit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()
