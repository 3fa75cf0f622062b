import rich.console

from octnnunet.runtime.progress import map_with_progress


def test_a_notebook_gets_one_line_from_start_to_end(monkeypatch, capsys):
    monkeypatch.setattr(rich.console, "_is_jupyter", lambda: True)
    assert map_with_progress(abs, [-1, -2, -3], "Scoring", workers=1) == [1, 2, 3]
    shown = capsys.readouterr().err
    assert shown.startswith(f"\rScoring {'░' * 30} 0%") and shown.count("\n") == 1
    assert shown.split("\r")[-1].strip() == f"Scoring {'█' * 30} 100%"
