from types import SimpleNamespace

from tightfit.core import progress
from tightfit.core.progress import Progress, announce_compiling, on_compiling


def test_silent_unless_verbose(capsys):
    quiet = Progress("SVC")
    quiet.update("step")
    quiet.say("done")
    assert capsys.readouterr() == ("", "")


def test_updates_are_thinned_out_and_go_to_standard_error(capsys, monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: now)
    monkeypatch.setattr(progress, "time", clock)
    now = 0.0
    shown = Progress("SVC", verbose=True)
    for now in (0.0, 0.2, 0.6, 0.7):
        shown.update(f"at {now}")
    shown.say("done")
    lines = "[SVC 0.0 s] at 0.0\n[SVC 0.6 s] at 0.6\n[SVC 0.7 s] done\n"
    assert capsys.readouterr() == ("", lines)


def test_a_listener_hears_of_compilation_only_inside_its_block():
    heard = []
    with on_compiling(lambda: heard.append("compiling")):
        announce_compiling()
    announce_compiling()
    assert heard == ["compiling"]
