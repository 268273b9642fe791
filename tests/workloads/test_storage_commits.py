"""A write to a folder is seen whole or not at all, wherever it is cut off. No Ray is started."""

import contextlib
import itertools
import uuid
from pathlib import Path

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from rayrig import RayrigError
from rayrig.data import _folders, _listing, _place
from rayrig.data._place import Place

NAMES = st.sets(st.sampled_from(["a", "b", "c", "k=1/a", "k=1/b", "k=2/d/a", "k=2"])).filter(
    lambda names: not {"k=2", "k=2/d/a"} <= names
)


class Killed(BaseException):
    pass


def files(names, content):
    return dict.fromkeys(names, content)


def put(place, contents):
    for name, content in contents.items():
        place.at(f"{place.path}/{name}").put(content)


def write(place, contents, mode="overwrite", meanwhile=lambda: None):
    def write_files(folder):
        put(folder, contents)
        meanwhile()

    _folders.write(_folders.Format(write_files, lambda file: file.put(b"no rows"), "x"), place, mode)


def read(place, pattern=""):
    try:
        found = _listing.data_files(place.at(place.path + pattern), {}).files
    except RayrigError as error:
        if "is empty" not in error.message and "there is nothing" not in error.message:
            raise
        found = []
    contents = {it.path.removeprefix(f"{place.path}/"): place.at(it.path).get() for it in found}
    return {name: content for name, content in contents.items() if content != b"no rows"}


def stored(place):
    """What another tool sees."""
    paths = [it.path for it in _listing.below(place.filesystem(), place.path) if it.is_file]
    return {path.removeprefix(f"{place.path}/"): place.at(path).get() for path in paths}


@contextlib.contextmanager
def killed_after(steps):
    """Storage takes only so many changes. The writer's clean-up is then refused too, as if it were dead."""
    counter = itertools.count()

    def counted(change):
        def call(*arguments):
            if next(counter) >= steps:
                raise Killed
            return change(*arguments)

        return call

    with pytest.MonkeyPatch.context() as patch:
        for name in ("put", "publish", "remove"):
            patch.setattr(Place, name, counted(getattr(Place, name)))
        patch.setattr(_folders, "for_all", lambda request, items: list(map(request, sorted(items))))
        yield


def cut_at_every_step(root, old, new, mode, then):
    """Returns what the reads gave."""
    whole, outcomes = new if mode == "overwrite" else old | new, []
    for steps in itertools.count():
        put(place := root.at(f"{root.path}/{uuid.uuid4().hex} [1]"), old)
        with contextlib.suppress(Killed), killed_after(steps):
            write(place, new, mode)
            break
        try:
            found = read(place)
        except RayrigError as error:
            assert "write to that folder again" in error.remedy
            assert any(one.startswith(other) or other.startswith(one) for one in old for other in new)
            outcomes.append("refused")
            found = whole
        else:
            assert found in (old, whole), steps
            outcomes.append("old" if found == old else "new")
            if place.account is None:
                part = {name: content for name, content in found.items() if name.startswith("k=1/")}
                assert read(place, "/k=1") == read(place, "/k=[1]/*") == part
        if place.account and outcomes.count(outcomes[-1]) > 1:  # Azurite is slow, so it recovers once from each outcome
            continue
        later = {"z": b"later"} if then == "append" else files([*new, "z"], b"later")
        write(place, later, then)
        assert (read(place) if then == "append" else stored(place)) == (found | later if then == "append" else later)
    assert stored(place) == (whole or {"rayrig-no-rows.x": b"no rows"})
    return [outcome for outcome, _ in itertools.groupby(outcomes)]


@settings(max_examples=6, suppress_health_check=list(HealthCheck))
@given(old=NAMES, new=NAMES, then=st.sampled_from(["append", "overwrite"]))
@example(old={"a", "k=1/a", "k=2"}, new={"a", "k=1/b", "k=2/d/a"}, then="append")
@example(old={"k=2/d/a", "b"}, new={"k=2", "c"}, then="overwrite")
def test_an_overwrite_cut_at_any_step_leaves_all_old_rows_or_all_new_ones(tmp_path, old, new, then):
    outcomes = cut_at_every_step(Place(str(tmp_path)), files(old, b"old"), files(new, b"new"), "overwrite", then)
    assert outcomes in (["old"], ["old", "new"], ["old", "refused", "new"])


@pytest.mark.parametrize("then", ["append", "overwrite"])
def test_an_append_cut_at_any_step_adds_all_its_rows_or_none(tmp_path, then):
    old, new = files(["a", "k=1/a"], b"old"), files(["b", "k=1/b"], b"new")
    assert cut_at_every_step(Place(str(tmp_path)), old, new, "append", then) == ["old", "new"]


def test_an_overwrite_of_blobs_cut_at_any_step(azurite):
    container = azurite.new_container()
    root = _place.find(f"{azurite.endpoint}/{container}", azurite.sas(container))
    old, new = files(["a", "b"], b"old"), files(["a", "c"], b"new")
    assert cut_at_every_step(root, old, new, "overwrite", "append") == ["old", "refused", "new"]


@pytest.fixture
def place(tmp_path):
    put(place := Place(str(tmp_path / "table")), {"k": b"old"})
    return place


def test_a_write_that_fails_leaves_nothing(place):
    with pytest.raises(ZeroDivisionError):
        write(place, {"a": b"new"}, meanwhile=lambda: 1 / 0)
    with pytest.raises(RayrigError, match="cannot write to"):
        write(place, {"a": b"new", "k/b": b"new"}, "append")
    with pytest.raises(RayrigError, match="table/k is taken"):
        write(place, {"a": b"new", "k": b"new"}, "append")
    assert [path.name for path in Path(place.path).iterdir()] == ["k"]
    assert stored(place) == {"k": b"old"}


def test_modes(place):
    write(place, {"a": b"new"}, "ignore")
    for mode, message in [("error", "already"), ("Overwrite", "mode must be")]:
        with pytest.raises(RayrigError, match=message):
            write(place, {"a": b"new"}, mode)
    write(place, {}, "append")
    assert stored(place) == {"k": b"old"}
    write(place, {})
    write(place, {"a": b"new"}, "append")
    assert stored(place) == {"a": b"new"}


@pytest.mark.parametrize("mode", ["append", "overwrite"])
def test_an_overwrite_cancels_a_write_that_is_under_way(place, mode):
    with pytest.raises(RayrigError, match="began during this write"):
        write(place, {"a": b"first"}, mode, meanwhile=lambda: write(place, {"b": b"second"}))
    assert stored(place) == {"b": b"second"}


def test_appends_may_overlap(place):
    write(place, {"a": b"first"}, "append", meanwhile=lambda: write(place, {"b": b"second"}, "append"))
    assert stored(place) == {"k": b"old", "a": b"first", "b": b"second"}


def test_a_listing_that_a_commit_falls_into_is_made_again(place, monkeypatch):
    def half_old_and_half_new(filesystem, folder, **options):
        monkeypatch.undo()
        before = _listing.below(filesystem, folder, **options)
        write(place, {"a": b"new", "b": b"new"})
        return before + _listing.below(filesystem, folder, **options)[:1]

    monkeypatch.setattr(_listing, "below", half_old_and_half_new)
    assert read(place) == {"a": b"new", "b": b"new"}


def test_an_overwrite_removes_a_link_and_not_the_files_behind_it(place, tmp_path):
    put(elsewhere := Place(str(tmp_path / "elsewhere")), kept := {"0": b"kept", "deeper/0": b"kept"})
    for name in ("k=1", "k=2"):
        Path(place.path, name).symlink_to(elsewhere.path)
    write(place, {"k=1/0": b"new"})
    assert (stored(place), stored(elsewhere)) == ({"k=1/0": b"new"}, kept)


@pytest.mark.parametrize(
    ("journal", "message"),
    [
        (b'{"version": 2}', "Upgrade rayrig"),
        (b'{"version": 1, "comm', "damaged"),
        (b'{"version": 1, "committed": true, "hidden": ["../mine"], "deferred": []}', "outside its folder"),
    ],
)
def test_a_journal_that_we_cannot_follow_is_refused(place, journal, message):
    put(place, {"_rayrig/0.journal.json": journal})
    for use in (read, lambda it: write(it, {"a": b"new"})):
        with pytest.raises(RayrigError, match=message):
            use(place)


def test_another_users_journal_deletes_nothing_and_in_a_public_folder_hides_nothing(place, tmp_path, monkeypatch):
    journal = b'{"version": 1, "committed": true, "hidden": ["table/k"], "deferred": []}'
    put(Place(str(tmp_path)), {"_rayrig/0.journal.json": journal})
    monkeypatch.setattr("os.getuid", lambda: tmp_path.stat().st_uid + 1)
    write(place, {"a": b"new"}, "append")
    assert read(place) == {"a": b"new"}
    tmp_path.chmod(0o1777)
    assert read(place) == {"k": b"old", "a": b"new"}


def test_a_file_of_no_rows_is_read_only_if_there_is_no_other(place):
    write(empty := place.at(f"{place.path}/day=1"), {})
    assert [len(_listing.data_files(it, {}).files) for it in (empty, place)] == [1, 1]


def test_a_sas_that_cannot_read_is_refused_before_the_work(azurite):
    container = azurite.new_container()
    with pytest.raises(RayrigError, match="cannot read"):
        _folders.write(None, _place.find(f"{azurite.endpoint}/{container}/t", azurite.sas(container, "cwl")), "append")
