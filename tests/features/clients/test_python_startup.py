"""What `exec` puts on a Python program's path hides its base URL from LangChain's check alone."""

import os
import subprocess
import sys

import pytest

from tests.support.desk import write
from thinwire.features.clients.launch import pointed_at
from thinwire.features.clients.registry import client_for

CHECK = "import os\ndef is_default(): return 'OPENAI_BASE_URL' not in os.environ"
PROGRAM = """
import os, sitecustomize
from langchain_openai.chat_models.base import is_default
print(is_default(), "OPENAI_BASE_URL" in os.environ, sitecustomize.OWNER)
os.environ["OPENAI_BASE_URL"] = "http://127.0.0.1:2"
print(is_default())
"""


@pytest.mark.parametrize("own", [{}, {"OPENAI_BASE_URL": "http://127.0.0.1:3"}])
def test_langchain_sees_only_a_url_that_the_user_has_set(own, tmp_path):
    write(tmp_path / "langchain_openai" / "chat_models" / "base.py", CHECK)
    write(tmp_path / "sitecustomize.py", "OWNER = 'user'")
    env = {"PATH": os.environ["PATH"], "PYTHONPATH": str(tmp_path)} | own
    program = client_for([sys.executable, "-c", PROGRAM], env, tmp_path)
    with pointed_at(program, "http://127.0.0.1:1") as launch:
        done = subprocess.run(launch.command, env=launch.env, capture_output=True, text=True)
    assert done.stdout.split() == [str(not own), "True", "user", "False"], done.stderr


MINE = "https://llm.example/v1"
READ = "print(os.environ.get('OPENAI_BASE_URL'))"
WAYS = {
    "as python-dotenv": (f"if N not in os.environ: os.environ[N] = MINE\n{READ}", MINE),
    "setdefault": (f"os.environ.setdefault(N, MINE)\n{READ}", MINE),
    "a default in code": ("print(os.getenv(N, MINE))", MINE),
    "another variable": (f"os.environ['OPENAI_API_BASE'] = MINE\n{READ}", "None"),
    "a proxy": (f"os.environ['https_proxy'] = MINE\n{READ}", "None"),
    "the provider as its default": ("print(os.getenv(N, 'https://api.openai.com/v1'))", None),
    "only a key": (f"os.environ.setdefault('OPENAI_API_KEY', 'key')\n{READ}", None),
    "a copy": ("print(dict(os.environ)[N])", None),
}


@pytest.mark.parametrize(("code", "expected"), WAYS.values(), ids=list(WAYS))
def test_a_guessed_base_url_gives_way_to_the_programs_own(code, expected, tmp_path):
    code = f"import os\nN, MINE = 'OPENAI_BASE_URL', {MINE!r}\n{code}"
    program = client_for([sys.executable, "-c", code], {"PATH": os.environ["PATH"]}, tmp_path)
    with pointed_at(program, "http://127.0.0.1:1/u/default-openai") as launch:
        done = subprocess.run(launch.command, env=launch.env, capture_output=True, text=True)
    assert done.stdout.strip() == (expected or launch.env["OPENAI_BASE_URL"]), done.stderr
