import psutil
import pytest

from tightfit.core import memory


@pytest.fixture
def container_limit(tmp_path, monkeypatch):
    path = tmp_path / "limit"
    monkeypatch.setattr(memory, "_CONTAINER_LIMITS", (tmp_path / "absent", path))
    monkeypatch.setattr(memory, "machine_memory", memory.machine_memory.__wrapped__)
    return path


@pytest.mark.parametrize("content", [None, "max\n", f"{2**63}\n"])
def test_without_a_tighter_container_the_machine_counts(container_limit, content):
    if content:
        container_limit.write_text(content)
    assert memory.machine_memory() == psutil.virtual_memory().total


def test_too_much_is_refused_with_the_figures_and_the_remedy(container_limit):
    container_limit.write_text("500000000\n")
    memory.require_memory(5e8, "The Gram matrix", "Use tiles.")
    with pytest.raises(MemoryError, match=r"Gram matrix needs 8\.0 GB.* has 0\.5 GB\. Use tiles"):
        memory.require_memory(8e9, "The Gram matrix", "Use tiles.")
