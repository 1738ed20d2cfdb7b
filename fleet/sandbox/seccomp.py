"""The system-call filter: the calls that a job is refused, and the seccomp program that refuses them.

They open large parts of the kernel that no namespace divides, and ordinary work does without them. Namespaces, mounts
and ptrace stay, since browsers, the agent CLIs' own sandboxes and debuggers need those.
"""

import errno
import struct

# The kernel's AUDIT_ARCH values. A 64-bit machine also runs 32-bit programs, whose calls have other numbers.
_X86_64, _I386, _ARM64, _ARM = 0xC000003E, 0x40000003, 0xC00000B7, 0x40000028
_X32_BIT = 0x40000000  # marks a call of x32, which otherwise has x86-64's numbers
_X32_KEXEC_LOAD = 528  # but for this one

REFUSED: dict[str, tuple[int | None, ...]] = {  # each call's number on x86-64, i386, arm64 and 32-bit ARM
    "bpf": (321, 357, 280, 386),
    "perf_event_open": (298, 336, 241, 364),
    "userfaultfd": (323, 374, 282, 388),
    "io_uring_setup": (425, 425, 425, 425),
    "io_uring_enter": (426, 426, 426, 426),
    "io_uring_register": (427, 427, 427, 427),
    "add_key": (248, 286, 217, 309),
    "request_key": (249, 287, 218, 310),
    "keyctl": (250, 288, 219, 311),
    "open_by_handle_at": (304, 342, 265, 371),
    "syslog": (103, 103, 116, 103),
    "init_module": (175, 128, 105, 128),
    "finit_module": (313, 350, 273, 379),
    "delete_module": (176, 129, 106, 129),
    "kexec_load": (246, 283, 104, 347),
    "kexec_file_load": (320, None, 294, 401),
    "reboot": (169, 88, 142, 88),
    "swapon": (167, 87, 224, 87),
    "swapoff": (168, 115, 225, 115),
    "acct": (163, 51, 89, 51),
    "quotactl": (179, 131, 60, 131),
    "quotactl_fd": (443, 443, 443, 443),
    "iopl": (172, 110, None, None),
    "ioperm": (173, 101, None, None),
}
_SOCKET = (41, 359, 198, 281)  # refused only for the family below
_AF_VSOCK = 40  # it leads from a virtual machine to its host, whatever the network namespace
_COLUMNS = (_X86_64, _I386, _ARM64, _ARM)
_X86_FAMILY, _ARM_FAMILY = (_X86_64, _I386), (_ARM64, _ARM)
_FAMILIES = {  # by `uname -m`, which gives the 32-bit name under `setarch`
    **dict.fromkeys(("x86_64", "i686"), _X86_FAMILY),
    **dict.fromkeys(("aarch64", "armv8l"), _ARM_FAMILY),
}

_LOAD, _AND, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x54, 0x15, 0x06  # classic BPF
_NUMBER, _ARCHITECTURE, _FIRST_ARGUMENT = 0, 4, 16  # offsets in the kernel's `struct seccomp_data`
_ALLOW, _REFUSE = 0x7FFF0000, 0x00050000 | errno.EPERM


def program(machine: str) -> bytes | None:
    """Return the filter for a machine, as `uname -m` names it, or None if its calls' numbers are not known here.

    It looks at the arguments of `socket` alone, so the kernel can work out once which others are always allowed.
    """
    if machine not in _FAMILIES:
        return None
    steps = [(_LOAD, 0, 0, _ARCHITECTURE)]  # an operation, the steps to skip if true and if false, and an operand
    for architecture in _FAMILIES[machine]:
        column = _COLUMNS.index(architecture)
        numbers = [number for row in REFUSED.values() if (number := row[column])]
        block = [(_LOAD, 0, 0, _NUMBER)]
        if architecture == _X86_64:
            block.append((_AND, 0, 0, 0xFFFFFFFF & ~_X32_BIT))
            numbers.append(_X32_KEXEC_LOAD)
        vsock = [
            (_JUMP_IF_EQUAL, 0, 2, _SOCKET[column]),
            (_LOAD, 0, 0, _FIRST_ARGUMENT),  # its lower half, which is all that the kernel reads
            (_JUMP_IF_EQUAL, 1, 0, _AF_VSOCK),
        ]
        block += [(_JUMP_IF_EQUAL, len(numbers) + len(vsock) - at, 0, number) for at, number in enumerate(numbers)]
        block += [*vsock, (_RETURN, 0, 0, _ALLOW), (_RETURN, 0, 0, _REFUSE)]
        steps += [(_JUMP_IF_EQUAL, 0, len(block), architecture), *block]
    steps.append((_RETURN, 0, 0, _REFUSE))
    return b"".join(struct.pack("=HBBI", *step) for step in steps)
