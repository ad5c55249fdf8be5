"""Bundles from strangers."""

import gc
import hashlib
import json
import random
import stat
import subprocess
import sys
import tempfile
import warnings
import zipfile

import pytest

from gpudiag.analyzers.diagnosis import diagnose
from gpudiag.bundle.pack import write_bundle
from gpudiag.capture.store import open_capture
from gpudiag.errors import CaptureError
from tests.support.running import gpudiag

RUN = b'{"format": 1}'


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    """Where bundles are unpacked."""
    (folder := tmp_path / "deep/scratch").mkdir(parents=True)
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


def forged(path, files, method=zipfile.ZIP_DEFLATED, folder="", **manifest):
    """`files` are pairs of a name, or a ZipInfo, and bytes. The manifest vouches for all of them."""
    files = [("run.json", RUN), *files]
    entries = [
        {"name": getattr(name, "filename", name), "size": len(data), "sha256": hashlib.sha256(data).hexdigest()}
        for name, data in files
    ]
    with zipfile.ZipFile(path, "w", method, compresslevel=1) as archive, warnings.catch_warnings(action="ignore"):
        for name, data in [*files, ("manifest.json", json.dumps({"format": 1, "files": entries, **manifest}))]:
            archive.writestr(folder + name if folder else name, data)
    return path


def link():
    member = zipfile.ZipInfo("output.log")
    member.external_attr = (stat.S_IFLNK | 0o777) << 16
    return member


@pytest.mark.parametrize(
    ("files", "reason"),
    [
        ([("../../escaped", b"")], "leads out of the folder"),
        ([("code/../../../escaped", b"")], "leads out of the folder"),
        ([("/escaped", b"")], "leads out of the folder"),
        ([("..\\escaped", b"")], "leads out of the folder"),
        ([(link(), b"../../escaped")], "is a link"),
        ([("run.json", RUN)], "twice"),
        ([(".gitignore", b"*")], "no bundle holds"),
        ([("code", b""), ("code/a.hsaco", b"")], "damaged"),
        ([(f"{number}.s", b"") for number in range(2001)], "more than 2,000 files"),
    ],
)
def test_a_hostile_bundle_is_refused_and_leaves_nothing(tmp_path, files, reason):
    with pytest.raises(CaptureError, match=reason):
        open_capture(forged(tmp_path / "b.zip", files))
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["b.zip", "deep", "scratch"]


@pytest.mark.parametrize(
    ("name", "size", "reason"),
    [("a.bin", 513 << 20, "limit is 512 MiB"), ("a.rec", 65 << 20, "limit is 64 MiB"), ("a.bin", 10, "damaged")],
)
def test_a_size_past_the_limit_is_refused_and_a_false_one_is_not_believed(tmp_path, name, size, reason):
    data = bytearray(forged(tmp_path / "b.zip", [(name, bytes(1 << 20))]).read_bytes())
    entry = data.rindex(name.encode()) - 46
    data[entry + 24 : entry + 28] = size.to_bytes(4, "little")
    (tmp_path / "b.zip").write_bytes(data)
    with pytest.raises(CaptureError, match=reason):
        open_capture(tmp_path / "b.zip")


def test_what_is_no_bundle_says_what_it_is(tmp_path):
    path = tmp_path / "b.zip"
    whole = forged(path, []).read_bytes()
    for data, reason in ((whole[:-30], "cut short"), (b"BZh91AY&SY", "not a bundle"), (b"", "not a bundle")):
        path.write_bytes(data)
        with pytest.raises(CaptureError, match=reason):
            open_capture(path)
    with zipfile.ZipFile(path, "w") as artifact:
        artifact.writestr("inner.zip", whole)
    with pytest.raises(CaptureError, match="unzip it"):
        open_capture(path)
    with pytest.raises(CaptureError, match="deflate"):
        open_capture(forged(path, [], zipfile.ZIP_BZIP2))
    with pytest.raises(CaptureError, match="upgrade gpudiag"):
        open_capture(forged(path, [], format=99))
    with zipfile.ZipFile(path, "w") as edited:
        edited.writestr("run.json", b"{}")
        edited.writestr(
            "manifest.json", json.dumps({"format": 1, "files": [{"name": "run.json", "size": 2, "sha256": ""}]})
        )
    with pytest.raises(CaptureError, match="checksum"):
        open_capture(path)


def test_it_is_unpacked_privately_and_for_no_longer_than_it_is_open(tmp_path, scratch):
    capture = open_capture(forged(tmp_path / "b.zip", [], folder="packed again/"))
    assert stat.S_IMODE(capture.directory.stat().st_mode) == 0o700
    assert not capture.is_local
    del capture
    gc.collect()
    assert not list(scratch.iterdir())


def test_no_file_that_a_bundle_names_is_read_and_its_command_is_not_run(sample_capture, tmp_path):
    """The sample's script and libraries are on this machine, where its stacks and line tables say."""
    write_bundle(sample_capture("use_after_free"), tmp_path / "b.zip")
    watched = (
        "import sys\n"
        "sys.addaudithook(lambda name, args: name == 'open' and 'after_free.py' in str(args[0]) and sys.exit(9))\n"
        "from gpudiag.cli import main\n"
        "main()"
    )
    for arguments in (["report", "--markdown"], ["dump", "-o", "files"], ["bundle", "--with-source", "-o", "c.zip"]):
        subprocess.run([sys.executable, "-c", watched, *arguments, "b.zip"], cwd=tmp_path, check=True, timeout=60)
    with zipfile.ZipFile(tmp_path / "b.zip") as archive:
        archive.extractall(tmp_path / "unzipped")
    for given in ("b.zip", "unzipped", next(tmp_path.glob("unzipped/code/*.hsaco"))):
        command = [sys.executable, "-c", watched, "inspect", "--isa", given]
        assert b"s_endpgm" in subprocess.check_output(command, cwd=tmp_path, timeout=60)
    assert "lookup.entries" not in next((tmp_path / "files").glob("*.s")).read_text()

    run = {"format": 1, "command": ["touch", str(tmp_path / "ran")], "outcome": "exited", "status": 1}
    (tmp_path / "theirs").mkdir()
    (tmp_path / "theirs/run.json").write_text(json.dumps(run))
    write_bundle(open_capture(tmp_path / "theirs"), tmp_path / "theirs.zip")
    assert "theirs.zip" in gpudiag("bisect", "--yes", "--from", "theirs.zip", cwd=tmp_path).stderr
    assert not (tmp_path / "ran").exists()


def test_damage_anywhere_in_the_zip_is_an_error_or_harmless(sample_capture, tmp_path):
    capture, chance = sample_capture("use_after_free"), random.Random(3)
    whole = write_bundle(capture, tmp_path / "b.zip").path.read_bytes()
    summary, refused = diagnose(capture).summary, 0
    for _ in range(150):
        data = bytearray(whole)
        data[chance.choice([chance.randrange(len(data)), -chance.randrange(1, 700)])] ^= 1 << chance.randrange(8)
        (tmp_path / "b.zip").write_bytes(data)
        try:
            assert diagnose(open_capture(tmp_path / "b.zip")).summary == summary
        except CaptureError:
            refused += 1
    assert refused > 75


def test_a_bundle_opens_after_a_trip_through_macos_or_windows(sample_capture, tmp_path):
    capture = sample_capture("null_pointer")
    write_bundle(capture, tmp_path / "b.zip")
    with zipfile.ZipFile(tmp_path / "b.zip") as bundle, zipfile.ZipFile(tmp_path / "windows.zip", "w") as again:
        bundle.extractall(tmp_path / "mac/crash")
        for name in bundle.namelist():
            again.writestr(f"crash/{name}".replace("/", "\\"), bundle.read(name))
    (tmp_path / "mac/__MACOSX").mkdir()
    for path in list(tmp_path.glob("mac/crash/*.*")):
        for folder in ("crash", "__MACOSX"):
            (tmp_path / "mac" / folder / f"._{path.name}").write_bytes(b"\0\5\x16\7")
    for name in ("windows.zip", "mac", "mac/crash"):
        assert diagnose(open_capture(tmp_path / name)).signature == diagnose(capture).signature
    assert not gpudiag("report", tmp_path / "mac", status=0).stderr
