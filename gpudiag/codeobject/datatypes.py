"""The types of kernel parameters, whether DWARF describes them or only their names are known."""

import functools
import re
from typing import Literal, NamedTuple

import msgspec

Kind = Literal["signed", "unsigned", "bool", "float", "bfloat", "pointer", "struct", "array", "opaque", "unknown"]


class Member(NamedTuple):
    name: str
    type: "DataType"
    offset: int = 0
    bits: tuple[int, int] | None = None  # of a bit field: the first, counted from `offset`, and how many


class DataType(msgspec.Struct, frozen=True):
    name: str
    size: int
    kind: Kind
    members: tuple[Member, ...] = ()  # an array has one: its element
    enumerators: dict[int, str] = {}


_SPELLINGS: dict[Kind, str] = {
    "signed": "char,signed char,short,int,long,long long,__int128,wchar_t,i8,i16,i32,i64",
    "unsigned": "unsigned char,unsigned short,unsigned int,unsigned long,unsigned long long,unsigned __int128,"
    "char8_t,char16_t,char32_t,uchar,ushort,uint,ulong,size_t,std::byte",
    "bool": "bool,i1",
    "float": "float,double,half,_Float16,__fp16,__half,c10::Half,Eigen::half,cutlass::half_t,f16,f32,f64",
    "bfloat": "__bf16,std::bfloat16_t,hip_bfloat16,__hip_bfloat16,__nv_bfloat16,rocblas_bfloat16,c10::BFloat16,"
    "Eigen::bfloat16,cutlass::bfloat16_t,bf16",
}
_KINDS = {name: kind for kind, names in _SPELLINGS.items() for name in names.split(",")}
# DWARF names a class without its namespace.
HALVES = {name.rpartition("::")[2]: kind for name, kind in _KINDS.items() if kind in ("float", "bfloat")}
_VECTOR = re.compile(
    r"HIP_vector_type<([\w ]+), ([1-4])u>|([\w ]+) vector\[([1-9]\d?)\]|(u?(?:char|short|int|long)|float|double)([124])"
)
_COMPLEX = re.compile(r"(?:std|c10|thrust)::complex<(float|double)>")
_POINTER = re.compile(r"[*&]( ?(const|volatile|restrict|AS\d+))*$|\(\*\)[(\[ ]")


def from_spelling(name: str, size: int) -> DataType:
    """What a type's name and size alone reveal. Any other struct or enum is opaque."""
    if name in _KINDS:
        return DataType(name, size, _KINDS[name])
    if size == 8 and _POINTER.search(name.rpartition(">")[2]):
        return DataType(name, size, "pointer")
    if name == "dim3":
        return _of_equal_parts(name, size, "unsigned int", ["x", "y", "z"])
    if found := _COMPLEX.fullmatch(name):
        return _of_equal_parts(name, size, found[1], ["real", "imag"])
    if found := _VECTOR.fullmatch(name):
        element, count = filter(None, found.groups())
        lanes = list("xyzw"[: int(count)]) if int(count) <= 4 else [f"s{lane}" for lane in range(int(count))]
        padded = len(lanes) == 3 and size % 3 != 0
        return _of_equal_parts(name, size, element, lanes, len(lanes) + padded)
    return DataType(name, size, "opaque")


def _of_equal_parts(name: str, size: int, element: str, names: list[str], parts: int = 0) -> DataType:
    step, spare = divmod(size, parts or len(names))
    if spare or element not in _KINDS:
        return DataType(name, size, "opaque")
    part = DataType(element, step, _KINDS[element])
    return DataType(name, size, "struct", tuple(Member(each, part, index * step) for index, each in enumerate(names)))


@functools.lru_cache(maxsize=1024)
def parameter_spellings(mangled: str) -> tuple[str, ...] | None:
    """None for a name that holds no parameter types."""
    if not mangled.startswith("_Z"):
        return None
    import demangle  # LLVM's demangler, used for lists, gets some lambda parameters wrong

    try:
        parameters = demangle.signature(mangled.partition(".")[0], language="itanium").parameters
    except (demangle.DemanglingError, RecursionError):
        return None
    return () if parameters == ("void",) else parameters
