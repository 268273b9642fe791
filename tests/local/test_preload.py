def test_a_module_that_cannot_be_imported_is_refused(run):
    script = run("rayrig run --preload no_such_module -- echo ran")
    assert (script.wait(), script.out) == (125, "")
    assert "--preload cannot import no_such_module" in script.err


def test_a_module_that_starts_threads_gets_plain_workers(run, tmp_path):
    (tmp_path / "busy.py").write_text("import threading\nthreading.Timer(99, print).start()")
    script = run("rayrig run --preload busy -- python $P/everywhere.py")
    assert len(script.result()) == 1
    assert "importing busy starts threads, so workers start the plain way" in script.err
