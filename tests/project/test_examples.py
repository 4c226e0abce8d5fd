import ast
import os
import re
import runpy
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from langgraph.graph import START, StateGraph

from edgeckpt import EdgeStore
from tests.support.marks import unavailable
from tests.support.stores import index_of, keys_of

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[2] / "examples"


def run(name, *arguments, **environment):
    command = [sys.executable, EXAMPLES / name, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_a_second_process_approves_the_tool_call_once(tmp_path):
    assert run("approval.py", tmp_path, "ask") == ["Waiting for approval: water {'litres': 5}"]
    assert run("approval.py", tmp_path, "approve") == [
        "Watered; 35 litres left.",
        "State: 35 litres, 4 messages",
    ]
    assert run("approval.py", tmp_path, "approve") == ["Nothing is waiting for approval."]


def test_a_deep_agent_recalls_its_own_users_notes_and_what_another_process_learned(tmp_path):
    before, _, after = "\n".join(run("deep_agent.py", tmp_path)).partition("ada: What do you know?")
    assert "That file is read-only." in before
    assert "Cut above a bud." in before
    mine, theirs = before.split("What did we say about the boiler?\n")[1:]
    assert "human: The greenhouse boiler shows F28." in mine and "What did" not in mine
    assert theirs.strip() == "Nothing was said about that."
    assert after.splitlines()[1:] == [
        "  No pesticides. The gate sticks. I grow pears.",
        "bob: What do you know?",
        "  No pesticides.",
    ]
    with EdgeStore(tmp_path, readonly=True) as store:
        assert store.list_namespaces(prefix=("users",)) == [
            ("users", "ada", "gardener", "memories")
        ]


def test_a_real_model_recalls_by_meaning_and_then_offline(tmp_path):
    for package in "huggingface_hub", "onnxruntime", "tokenizers":
        if not find_spec(package):
            unavailable(f"{package} is not installed: it is in the extra `examples`")
    model_file = runpy.run_path(EXAMPLES / "recall.py")["model_file"]
    try:
        model_file("tokenizer.json"), model_file("onnx/model.onnx")
    except Exception as error:  # the hub's client has many ways to say so
        unavailable(f"the embedding model cannot be downloaded: {error}")

    food, music = run("recall.py", tmp_path, "Which food must she avoid?", "Who is musical?")
    assert "peanuts" in food and "violin" in music
    (heating,) = run("recall.py", tmp_path, "Has the heating been checked?", HF_HUB_OFFLINE="1")
    assert "boiler" in heating


def test_the_snippets_of_the_stores_manual_work_one_after_another(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {
        "builder": StateGraph(dict).add_node("copy", lambda state: state).add_edge(START, "copy"),
        "embed": index_of(384)["embed"],
        "new_embed": index_of(768)["embed"],
    }
    manual = (EXAMPLES.parent / "docs/store.md").read_text()
    searches = []
    for snippet in re.findall(r"```python\n(.*?)```", manual, re.DOTALL):
        for source in map(ast.unparse, ast.parse(snippet).body):
            if source.startswith("store.search"):
                searches.append(keys_of(eval(source, names)))
            else:
                exec(source, names)
    with names["store"] as store:
        assert searches == [["diet"], ["diet"]]
        assert store.list_namespaces() == [("cache",)]
