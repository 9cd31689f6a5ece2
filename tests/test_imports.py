import ast
import subprocess
import sys

import pytest

from tests.conftest import ROOT

BARE = {"engine", "torch", "transformers", "tokenizers", "safetensors", "huggingface_hub", "tqdm"}
OPTIONAL = {"plot.py": {"matplotlib"}, "rivals.py": {"steering_vectors"}, "llama_cpp.py": {"gguf"}}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module.partition(".")[0]


@pytest.mark.parametrize(
    "path", sorted((ROOT / "engine").rglob("*.py")), ids=lambda path: path.name
)
def test_the_engine_needs_only_torch_transformers_and_what_they_bring(path):
    allowed = BARE | sys.stdlib_module_names | OPTIONAL.get(path.name, set())
    assert set(imports(path)) <= allowed


def test_the_bot_never_loads_torch():
    paths = [path.relative_to(ROOT) for path in (ROOT / "bot").rglob("*.py")]
    assert not any("torch" in imports(ROOT / path) for path in paths)
    modules = ", ".join(".".join(path.with_suffix("").parts) for path in paths)
    script = f"import sys, {modules}; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
