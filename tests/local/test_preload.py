def test_a_module_that_cannot_be_imported_is_refused(run):
    script = run("rayrig run --preload no_such_module -- echo ran")
    assert (script.wait(), script.out) == (125, "")
    assert "--preload cannot import no_such_module" in script.err


def test_a_later_job_has_a_server_of_its_own(run, tmp_path):
    (tmp_path / "marker.py").write_text("import os\nIMPORTED_BY = os.getpid()\n")
    (tmp_path / "job.py").write_text(
        "import os, ray\n"
        "about = lambda: (__import__('marker').IMPORTED_BY != os.getpid(), ray.get_runtime_context().get_job_id())\n"
        "print(*ray.get(ray.remote(about).remote()))\n"
    )
    script = run("rayrig run --preload marker -- sh -c 'python job.py && python job.py'").succeeds()
    assert script.out.splitlines() == ["True 01000000", "True 02000000"]


def test_a_module_that_starts_threads_gets_plain_workers(run, tmp_path):
    (tmp_path / "busy.py").write_text("import threading\nthreading.Timer(99, print).start()")
    script = run("rayrig run --preload busy -- python $P/everywhere.py")
    assert len(script.result()) == 1
    assert "importing busy starts threads, so workers start the plain way" in script.err
