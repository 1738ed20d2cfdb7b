"""The system-call filter: its numbers against libseccomp's, its program in an interpreter, and real programs."""

import ctypes
import errno
import os
import socket
import struct
import subprocess
import sys

import pytest

from fleet.sandbox import seccomp
from fleet.sandbox.hints import hint

LIBSECCOMP = ctypes.CDLL("libseccomp.so.2")
LIBSECCOMP.seccomp_arch_resolve_name.restype = ctypes.c_uint32
LIBSECCOMP.seccomp_syscall_resolve_num_arch.restype = ctypes.c_char_p
ALLOW, REFUSE = 0x7FFF0000, 0x50000 | errno.EPERM


def architecture(name):
    return LIBSECCOMP.seccomp_arch_resolve_name(name.encode())


def verdict(program, architecture, number, argument=0):
    """Runs classic BPF, as far as the filter uses it."""
    steps, at, value = list(struct.iter_unpack("=HBBI", program)), 0, 0
    while True:
        operation, if_true, if_false, operand = steps[at]
        at += 1
        match operation:
            case 0x20:
                value = {0: number, 4: architecture, 16: argument}[operand]
            case 0x54:
                value &= operand
            case 0x15:
                at += if_true if value == operand else if_false
            case _:
                assert operation == 0x06
                return operand


@pytest.mark.parametrize(
    ("uname", "abi"),
    [("x86_64", "x86_64"), ("x86_64", "x86"), ("x86_64", "x32"), ("aarch64", "aarch64"), ("aarch64", "arm")],
)
def test_exactly_the_listed_calls_are_refused(uname, abi):
    program, first = seccomp.program(uname), 0x40000000 if abi == "x32" else 0
    reported = architecture("x86_64" if abi == "x32" else abi)
    names = {
        number: name.decode()
        for number in range(first, first + 600)
        if (name := LIBSECCOMP.seccomp_syscall_resolve_num_arch(ctypes.c_uint32(architecture(abi)), number))
    }
    verdicts = {name: verdict(program, reported, number) for number, name in names.items()}
    assert len(verdicts) > 250 and verdicts["bpf"] == REFUSE
    assert verdicts == {name: REFUSE if name in seccomp.REFUSED else ALLOW for name in names.values()}
    assert verdict(program, reported, 0xFFFFFFFF) == ALLOW  # how a tracer skips a call
    for_vsock = {name: verdict(program, reported, number, socket.AF_VSOCK) for number, name in names.items()}
    assert for_vsock == verdicts | {"socket": REFUSE}


def test_another_architecture_gets_no_filter_and_a_foreign_call_is_refused():
    assert seccomp.program("riscv64") is None
    assert verdict(seccomp.program("x86_64"), architecture("aarch64"), 0) == REFUSE


def test_a_job_is_refused_a_call_that_works_outside_and_gets_a_hint(anyone):
    number = LIBSECCOMP.seccomp_syscall_resolve_name(b"keyctl")
    code = f"""import ctypes, os, sys
ctypes.CDLL(None, use_errno=True).syscall({number}, 9999)
sys.exit("keyctl: " + os.strerror(ctypes.get_errno()))"""
    argv = [sys.executable, "-IS", "-c", code]
    assert "not permitted" not in subprocess.run(argv, capture_output=True, text=True).stderr
    said = anyone.run(argv).err
    assert said == "keyctl: Operation not permitted\n"
    assert "system-call filter refuses keyctl" in hint(said, anyone.rights(), [], anyone.launcher, {})


@pytest.mark.parametrize(
    ("line", "call"),
    [
        ("io_uring_queue_init failed: Operation not permitted", "io_uring"),
        ("No permission to enable task-clock event.", "perf_event_open"),
        ("dmesg: read kernel buffer failed: Operation not permitted", "dmesg"),
        ("chown: changing ownership of 'bpf/main.c': Operation not permitted", None),
        ("built with io_uring", None),
    ],
)
def test_the_hint_is_given_only_for_a_refused_call(machine, line, call):
    advice = hint(line, machine.rights(), [], machine.launcher, {})
    assert f"filter refuses {call}," in advice if call else advice is None


def test_a_job_cannot_make_a_socket_to_a_virtual_machines_host(machine):
    code = "import socket; socket.socket(); print('made'); socket.socket(socket.AF_VSOCK)"
    ran = machine.run([sys.executable, "-IS", "-c", code])
    assert ran.out == "made\n" and ran.err.endswith("Operation not permitted\n")


def test_namespaces_mounts_and_tracing_still_work(machine):
    trace = f"{sys.executable} -IS -c 'import ctypes, sys; sys.exit(ctypes.CDLL(None).ptrace(0, 0, 0, 0))'"
    filtered = "grep 'Seccomp:.2' /proc/1/status"
    machine.check([filtered, trace, "unshare -rmn mount -t tmpfs none /tmp"], [])


def test_a_32_bit_program_runs_and_is_filtered_too(machine):
    """The program is written out here, since few machines can compile one. It exits with its call's error number."""
    code = b"\xb8%b\xbb%b\xcd\x80" % (struct.pack("<I", 288), struct.pack("<I", 9999))  # keyctl(9999)
    code += b"\xf7\xd8\x89\xc3\xb8\x01\0\0\0\xcd\x80"  # exit(-result)
    base, size = 0x8048000, 84 + len(code)
    header = struct.pack("<16sHHIIIIIHHHHHH", b"\x7fELF\1\1\1", 2, 3, 1, base + 84, 52, 0, 0, 52, 32, 1, 0, 0, 0)
    path = machine.file("private/tmp/i386", mode=0o755)
    path.write_bytes(header + struct.pack("<8I", 1, 0, base, base, size, size, 5, 4096) + code)
    outside = subprocess.run(["sh", "-c", path], capture_output=True).returncode
    assert outside != errno.EPERM
    runs_here = os.uname().machine == "x86_64" and outside in (errno.EOPNOTSUPP, errno.ENOSYS)
    assert machine.run("./i386").code == (errno.EPERM if runs_here else outside)
