"""Secrets are planted everywhere, and every byte of the bundle is searched for them."""

import getpass
import os
import shutil
import socket
import struct
import sys
import zipfile
from pathlib import Path

import pytest

from gpudiag.analyzers.diagnosis import diagnose
from gpudiag.bundle.pack import BundleOptions, write_bundle
from gpudiag.capture.store import open_capture
from gpudiag.report.markdown import markdown_report
from gpudiag.runner.record import RunOptions, record
from gpudiag.virtual.runtime import sample_environment
from tests.support.running import gpudiag

USER = "quillfeather"
VARIABLES = {
    "DEPLOY_TOKEN": "walnut-tree-88",
    "HIP_API_KEY": "envkey-4471",
    "NCCL_COMM_ID": "gpu-rack-seven.corp.example:2345",
    "MIOPEN_MIRROR": "https://builder:urlpass99@mirror.corp.example/db",
    "HSA_EXTRA": "ghp_" + "q7Zk" * 9,
}
ARGUMENTS = [
    *("--password", "open sesame 1", "--hf-token=plainwordtoken", "-H", "Authorization: Bearer abc123bearer"),
    *("--notify", "someone@corp.example.com", "--deploy", "walnut-tree-88", "Zx8Qm2Lp9Vt4Rk7Bn3Wc6Hd1"),
]
SECRETS = [
    *(USER, "walnut-tree-88", "envkey-4471", "gpu-rack-seven", "urlpass99", "corp.example", "q7Zk", "open sesame"),
    *("plainwordtoken", "abc123bearer", "someone@", "Zx8Qm2Lp9Vt4", "PADDING"),
]
OUTPUT = ["OUTPUT-PLAIN-5531", "OUTPUT-SAME-LINE-9", "OUTPUT-AFTER-77", "OUTPUT_NEXT_LINE"]
SOURCE_TEXT = "SOURCE-COMMENT-6620"
BUFFER = struct.pack("<f", 0x5EC2E7) * 8


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    folder = tmp_path_factory.mktemp("privacy") / "home" / USER / f"{USER}-project"
    folder.mkdir(parents=True)
    script = shutil.copy(Path(__file__).parent / "programs/careless.py", folder)
    variables = {**sample_environment(os.environ), **VARIABLES}
    options = RunOptions(
        output=folder / "capture",
        virtual="gfx90a",
        variables=variables,
        directory=folder,
        controls={"GPUDIAG_SNAPSHOT": "*root_mean*"},
        quiet=True,
        ir=True,
        timeout=120,
    )
    return record([sys.executable, script, *ARGUMENTS], options).capture


def everything_in(path):
    with zipfile.ZipFile(path) as archive:
        return {name: name.encode() + archive.read(name) for name in archive.namelist()}


def found_in(files, secrets):
    needles = {secret: secret if isinstance(secret, bytes) else secret.encode() for secret in secrets}
    return {(name, secret) for name, data in files.items() for secret, needle in needles.items() if needle in data}


def of_this_machine():
    home, host = str(Path.home()), socket.gethostname()
    return [f"{home}/", f"-of-{getpass.getuser()}/", f'"{host}"', *[host] * (len(host) > 6)]


def test_the_capture_itself_holds_what_was_planted(capture):
    files = {str(path): path.read_bytes() for path in capture.directory.rglob("*") if path.is_file()}
    never_recorded = {"envkey-4471", "urlpass99"}
    planted = {*SECRETS, *OUTPUT, SOURCE_TEXT, BUFFER} - never_recorded
    assert {secret for _, secret in found_in(files, planted)} == planted


@pytest.mark.parametrize("code", [True, False])
def test_no_byte_of_a_default_bundle_holds_a_secret(capture, tmp_path, code):
    files = everything_in(write_bundle(capture, tmp_path / "b.zip", BundleOptions(code=code)).path)
    assert not found_in(files, [*SECRETS, *OUTPUT, SOURCE_TEXT, BUFFER, *of_this_machine()])
    assert {Path(name).suffix for name in files} & {".hsaco", ".s", ".ll"} == (
        {".hsaco", ".s", ".ll"} if code else set()
    )
    assert not found_in(files, [b"BC\xc0\xde"]), "bitcode hides strings from any search"
    assert b"Device-side assertion `values[0] < job.large' failed" in files["output.log"]
    assert ("kept-verdict.json" in files) != code

    verdict = diagnose(open_capture(tmp_path / "b.zip"))
    assert (verdict.kind, verdict.kernel) == ("device-assert", "root_mean(float*, Job)")
    assert verdict.dispatch.arguments[1].value["large"] == 2
    assert Path(verdict.source).name == Path(diagnose(capture).source).name


def test_markdown_holds_no_secret(capture):
    assert not found_in({"": markdown_report(capture).encode()}, [*SECRETS, *OUTPUT, SOURCE_TEXT, *of_this_machine()])


def test_output_source_and_buffers_go_in_on_request_and_credentials_still_do_not(capture, tmp_path):
    options = BundleOptions(output=True, source=True, buffers=True)
    files = everything_in(write_bundle(capture, tmp_path / "b.zip", options).path)
    assert {secret for _, secret in found_in(files, [*OUTPUT, SOURCE_TEXT, BUFFER])} == {*OUTPUT, SOURCE_TEXT, BUFFER}
    assert not found_in({name: data for name, data in files.items() if not name.startswith("snapshots/")}, SECRETS)


def test_the_blanked_binary_can_be_inspected(capture, tmp_path):
    write_bundle(capture, tmp_path / "b.zip")
    shutil.unpack_archive(tmp_path / "b.zip", tmp_path / "b")
    [binary] = (tmp_path / "b").glob("code/*.hsaco")
    listing = gpudiag("inspect", binary, "--isa", status=0).stdout
    assert "root_mean(float*, Job)" in listing
    assert "careless.py:" in listing


def test_a_private_word_does_not_damage_the_status(sample_capture, monkeypatch):
    monkeypatch.setenv("PROXY_AUTH", "invalid")
    assert "HSA_STATUS_ERROR_INVALID_ARGUMENT" in markdown_report(sample_capture("column_reduce"))


def test_a_secret_that_only_a_child_was_given_is_known_in_a_later_shell(tmp_path):
    command = ["sh", "-c", f'{sys.executable} -m gpudiag.samples.null_pointer "$DEPLOY_TOKEN"']
    variables = {**sample_environment(os.environ), "DEPLOY_TOKEN": "walnut-tree-88"}
    options = RunOptions(output=tmp_path / "capture", virtual="gfx90a", variables=variables, quiet=True)
    capture = record(command, options).capture
    assert "walnut-tree-88" in capture.processes[-1].identity.command
    assert not found_in(everything_in(write_bundle(capture, tmp_path / "b.zip").path), ["walnut-tree-88"])
