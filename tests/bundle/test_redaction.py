import gc
import random
import re
import shlex
import subprocess

import pytest

from gpudiag.analyzers.verdict import Launch, PlacedArgument
from gpudiag.bundle.blanking import blank_binary, blank_ir, blank_ptx
from gpudiag.capture import credentials
from gpudiag.capture.credentials import HOST, SECRET, USER
from gpudiag.capture.redaction import HOME, Redactor
from gpudiag.codeobject.code_object import CodeObject
from gpudiag.codeobject.ir import embedded_modules
from gpudiag.report.messages import runtime_messages
from tests.support.binaries import DATA, code_object
from tests.support.emulated import compile_kernels, needs_compilers
from tests.support.tools import needs


def redactor_of(user="marguerite", host="node17.lab.example.org", vocabulary=()):
    redactor = Redactor(vocabulary)
    redactor.learn(user, USER)
    redactor.learn(host, HOST)
    redactor.learn(f"/nfs/people/{user}", HOME)
    return redactor


@pytest.mark.parametrize(
    ("text", "redacted"),
    [
        ("/nfs/people/marguerite/src/a.hip:3", "~/src/a.hip:3"),
        ("/home/josé/a.hip and /Users/bo/b", "~/a.hip and ~/b"),
        ("/tmp/torchinductor_marguerite/x on NODE17", "/tmp/torchinductor_<user>/x on <host>"),
        ("AWS_SECRET_ACCESS_KEY=abcd/efgh next", "AWS_SECRET_ACCESS_KEY=<secret> next"),
        ('{"apiKey": "two words"}', '{"apiKey": "<secret>"}'),
        ("app --auth-token hunter22 --size 4", "app --auth-token <secret> --size 4"),
        ("postgres://app:p4ss@db.internal:5432/x", "postgres://<secret>@<host>:5432/x"),
        ("peer 10.20.30.40:29500", "peer <host>:29500"),
        ("scp ann@bastion:file", "scp <user>@<host>:file"),
        ("hf_" + "abcdefgh" * 4, "<secret>"),
        ("wandb 0123456789abcdef0123456789abcdef01234567", "wandb <secret>"),
        ("-----BEGIN RSA PRIVATE KEY-----\nabc\n-----END RSA PRIVATE KEY-----", "<secret>"),
    ],
)
def test_private_text_is_replaced(text, redacted):
    assert redactor_of().text(text) == redacted


@pytest.mark.parametrize(
    "text",
    [
        "serve --max-tokens 4096 --tokenizer gpt2 --model meta-llama/Llama-3.1-8B-Instruct",
        "token.hip:12: void auth(Token::Kind): Device-side assertion `key == 0' failed",
        "_ZN7rocprim6detail20block_reduce_kernelILb0ELb1ELj1ENS0_21default_reduce_configILj906EfEEPfS4_fEEvT3_m",
        "Cijk_Ailk_Bljk_HHS_BH_MT128x128x32_MI32x32x8x1_SN_1LDSB1_APM1_GRVW8",
        "/opt/rocm-6.3.3/lib/librocblas.so.4.3.0.60303 Conv2dBackwardWeightsImplicitGemm",
        "gfx90a:sramecc+:xnack- at 0x7f3a5c200000",
    ],
)
def test_what_a_maintainer_needs_stays(text):
    assert redactor_of().text(text) == text


@pytest.mark.parametrize("name", ["root", "ci", "vm", "scale"])
def test_an_everyday_name_goes_only_where_it_stands_as_a_name(name):
    redactor = redactor_of(name, name, vocabulary=["scale(float*)"])
    code = f"{name}_kernel({name}*) s_waitcnt {name}cnt(0) /src/square_{name}.hip"
    assert redactor.text(code) == code
    assert redactor.blank(code.encode()) == code.encode()
    assert redactor.text(f"/scratch/{name}/x /tmp/pytest-of-{name}/y") == "/scratch/<user>/x /tmp/pytest-of-<user>/y"
    assert redactor.command(["app", "--owner", name, f"--as={name}"]) == ["app", "--owner", "<user>", "--as=<user>"]


def test_a_command_teaches_its_secrets_and_hosts():
    command = ["mpirun", "-H", "alpha01:4,beta02:4", "sh", "-c", "app --password 'a b;c d' -pS3cr3tPw"]
    redactor = Redactor()
    redactor.learn_process(command, {})
    assert redactor.command(command)[2:] == ["<host>:4,<host>:4", "sh", "-c", "app --password '<secret>' -p<secret>"]
    assert redactor.blank(b"\0built on beta02\0") == b"\0built on xxxxxx\0"
    assert redactor.command(["python3", "-c", "print(1)"])[2] == "<script>"


@pytest.mark.parametrize(
    "line",
    [
        "app --password qq --db-password=qq",
        "app --password -qq77 --db-pw=qqqq",
        r"""app '{"password":"a\"qq", "token":   "qqqq", "api_keys": ["qqq1", "qqq2"]}'""",
        r"""app '{\"password\":\"qqq\"}'""",
        """app '{"user": "qqann", "host":"qqbox"}' 'Server=qqdb;User Id=qqsa;Password=qqpw'""",
        "app 'password:   qq and qq' -H 'Cookie: a=qq; b=qq' -H 'Authorization: ApiKey qqqq'",
        """app '<password>qqq</password>' 'secret => "qqq"'""",
        "app https://ann:qq/qq@example/x 'mysql://ann:qq qq@db/x' 'ann:qqq@tcp(db)/x'",
        "sshpass -p qqletmein ssh 2001:db8::77",
        "python3 -uc 'print(qq)' /home2/qq/x ~qq/x",
    ],
)
def test_credentials_leave_a_command_however_they_are_spelled(line):
    redactor = Redactor()
    redactor.learn_process(command := shlex.split(line), {})
    assert not [word for word in redactor.command(command) if "qq" in word or "77" in word]


def test_the_host_behind_a_login_leaves_a_binary_too():
    assert Redactor().blank(b"\0postgres://ann:pw@db7:5432/x\0") == b"\0postgres://xxxxxx@xxx:5432/x\0"


def test_a_secret_is_found_wherever_it_lies_and_no_length_changes():
    chance = random.Random(5)
    for _ in range(200):
        secret = "".join(chance.choices("abcXYZ019_-/+ é", k=chance.randint(8, 30)))
        redactor = Redactor()
        redactor.learn(secret, SECRET)
        data = chance.randbytes(chance.randint(0, 50)) + secret.encode() + chance.randbytes(chance.randint(0, 50))
        assert secret.encode() not in (blanked := redactor.blank(data))
        assert len(blanked) == len(data)
        assert secret not in redactor.text(data.decode(errors="replace"))


@pytest.mark.parametrize(
    "name", sorted(path.name for path in DATA.glob("[vt]*") if path.suffix in (".hsaco", ".co", ".o"))
)
def test_blanking_leaves_kernels_and_their_code_as_they_were(name):
    original = code_object(name)
    blanked = CodeObject(blank_binary(bytes(original.data), redactor_of("root", "vm")))
    assert blanked.kernels == original.kernels
    for kernel in original.kernels:
        start, end = original.extent(kernel)
        assert blanked.read(start, end - start) == original.read(start, end - start)
        assert blanked.descriptor(kernel) == original.descriptor(kernel)
        assert blanked.source_at(start) == original.source_at(start)
    assert not embedded_modules(blanked)


@needs_compilers
@needs("llvm-objcopy-22", "llvm-dwarfdump-22")
@pytest.mark.parametrize("method", ["", "zlib", "zstd"])
def test_paths_and_source_leave_debug_sections_even_compressed(tmp_path, method):
    source = '#line 1 "/nfs/people/marguerite/k.hip"\nKERNEL k(float* out) { out[ITEM] = 1; } // the recipe\n'
    flags = ("-g", "-gdwarf-5", "-gembed-source", "-include", str(tmp_path / "k.h"))
    (tmp_path / "k.h").write_text("// the recipe\n__attribute__((device)) int table[4];\n")
    (binary := tmp_path / "k.hsaco").write_bytes(compile_kernels(source, flags=flags).data)
    subprocess.run(["llvm-objcopy-22", *[f"--compress-debug-sections={method}"] * bool(method), binary], check=True)

    def dump():
        return subprocess.run(["llvm-dwarfdump-22", "--all", binary], capture_output=True, text=True, check=True)

    assert "marguerite" in dump().stdout
    assert "the recipe" in dump().stdout
    binary.write_bytes(blank_binary(binary.read_bytes(), redactor_of()))
    after = dump()
    assert "/xxx/xxxxxx/xxxxxxxxxx/k.hip" in after.stdout
    assert not after.stderr
    assert not [word for word in ("marguerite", "the recipe") if word in after.stdout]


@needs("llvm-as-22")
def test_blanked_ir_still_assembles():
    text = (
        b'source_filename = "/home/jos\\C3\\A9/k.hip"\n@s = constant [22 x i8] c"\\0Amarguerite key=abcde\\00"\n'
        b"define i32 @f(ptr %p) {\n  %key = load i32, ptr %p\n  ret i32 %key\n}\n"
    )
    blanked = blank_ir(text, redactor_of())
    assert blanked == text.replace(b"/home/jos\\C3\\A9", b"/xxxx/xxxxx").replace(
        b"marguerite key=abcde", b"xxxxxxxxxx key=xxxxx"
    )
    subprocess.run(["llvm-as-22", "-o", "/dev/null"], input=blanked, check=True)


def test_ptx_loses_the_strings_that_it_spells_as_numbers():
    numbers = ", ".join(map(str, b"/home/ann/k.cu\0")).encode()
    text = b'.file 1 "/home/ann/k.cu"\n//k.cu:3 the recipe\n.global .b8 $str[15] = {%s};\n' % numbers
    text += b".section .debug_str {\n.b8 97\n}"
    blanked = ", ".join(map(str, b"/xxxx/xxx/k.cu\0")).encode()
    assert blank_ptx(text, redactor_of()) == b'.file 1 "/xxxx/xxx/k.cu"\n\n.global .b8 $str[15] = {%s};\n' % blanked


def test_only_the_runtimes_part_of_a_line_is_a_message():
    output = (
        "private.csv Memory access fault by GPU node-1 (Agent handle: 0x1) on address 0x2000. Reason: Unknown\n"
        "private words\n"
        "RuntimeError: private HIP error: invalid argument while reading private.csv\n"
        "terminate called after throwing an instance of 'std::runtime_error'\n  what():  private\n"
    )
    assert runtime_messages(output) == [
        "Memory access fault by GPU node-1 (Agent handle: 0x1) on address 0x2000. Reason: Unknown",
        "HIP failed: invalid argument",
        "terminate called after throwing an instance of 'std::runtime_error'",
    ]


def test_a_kernels_own_names_stay_unless_they_hold_a_path():
    argument = PlacedArgument(name="marguerite", type="Op<(lambda at /home/ann/k.hip:3:5)>", value=1, text="1")
    launch = redactor_of().within(Launch(kernel="marguerite(Op)", arguments=[argument]))
    assert (launch.kernel, launch.arguments[0].name) == ("marguerite(Op)", "marguerite")
    assert launch.arguments[0].type == "Op<(lambda at ~/k.hip:3:5)>"


def test_no_search_is_passed_over_for_lacking_bytes_that_it_does_not_need():
    searches = [found for found in gc.get_objects() if isinstance(found, credentials._Search) and found._opening]
    for search in searches:
        parts = list(re._parser.parse(search._expression))[: len(search._opening)]
        required = [
            value[2][0] if kind == re._parser.MAX_REPEAT and value[0] else (kind, value) for kind, value in parts
        ]
        assert required == [(re._parser.LITERAL, byte) for byte in search._opening], search._expression
    assert searches
