"""Restrictions that a process puts on itself, and cannot lift."""

import contextlib
import ctypes
import errno
import os
import resource
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path

import psutil

MEMORY_BYTES = 2 * 2**30  # beyond what the imports already hold
OPEN_FILES = 64

# Enough to import a module and compute. Nothing here makes a process, a thread or a socket,
# signals or inspects another process, or changes a file.
_SYSTEM_CALLS = """
    read pread64 readv write writev lseek close dup dup2 dup3 poll ppoll select pselect6
    stat lstat fstat newfstatat statx access faccessat faccessat2 getdents64 readlink readlinkat
    getcwd mmap munmap mremap mprotect madvise brk futex sched_yield sched_getaffinity
    rt_sigaction rt_sigprocmask rt_sigreturn sigaltstack restart_syscall exit exit_group
    clock_gettime clock_getres gettimeofday time times getrusage nanosleep clock_nanosleep
    getrandom getpid getppid gettid getuid geteuid getgid getegid getrlimit uname sysinfo
"""
_WRITING = os.O_ACCMODE | os.O_CREAT | os.O_TRUNC

# From linux/landlock.h and linux/prctl.h. The call numbers are the same on every architecture.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_READ_FILE, _READ_DIRECTORY, _EVERY_FIRST_VERSION_RIGHT = 1 << 2, 1 << 3, (1 << 13) - 1
_PATH_BENEATH, _SET_NO_NEW_PRIVILEGES = 1, 38


def cap_resources() -> None:
    caps = {
        resource.RLIMIT_AS: psutil.Process().memory_info().vms + MEMORY_BYTES,
        resource.RLIMIT_NOFILE: OPEN_FILES,
        resource.RLIMIT_FSIZE: 0,
        resource.RLIMIT_CORE: 0,
    }
    for limit, cap in caps.items():
        with contextlib.suppress(ValueError):  # it is lower already
            resource.setrlimit(limit, (cap, cap))


def restrict_system_calls() -> None:
    import pyseccomp as seccomp

    rules = seccomp.SyscallFilter(seccomp.ERRNO(errno.EPERM))
    for name in _SYSTEM_CALLS.split():
        if seccomp.resolve_syscall(seccomp.Arch.NATIVE, name) != -1:  # unknown to old libseccomp
            rules.add_rule(seccomp.ALLOW, name)
    rules.add_rule(seccomp.ALLOW, "open", seccomp.Arg(1, seccomp.MASKED_EQ, _WRITING, 0))
    rules.add_rule(seccomp.ALLOW, "openat", seccomp.Arg(2, seccomp.MASKED_EQ, _WRITING, 0))
    rules.add_rule(seccomp.ALLOW, "prlimit64", seccomp.Arg(2, seccomp.EQ, 0))  # only to read
    for command in range(5):  # duplicating and flags, but not F_SETOWN, which sends signals
        rules.add_rule(seccomp.ALLOW, "fcntl", seccomp.Arg(1, seccomp.EQ, command))
    rules.load()


def restrict_files(readable: Sequence[str], unseen: Sequence[str]) -> None:
    """Landlock: leave only the right to read `readable`, but for the `unseen` paths inside it."""
    _landlock(_EVERY_FIRST_VERSION_RIGHT, readable, unseen)


def hide_files(readable: Sequence[str], unseen: Sequence[str]) -> None:
    """Landlock: give up reading what is `unseen`, but for any `readable` path inside it."""
    _landlock(_READ_FILE, ["/", *readable], unseen)


def _landlock(withdrawn: int, readable: Sequence[str], unseen: Sequence[str]) -> None:
    ruleset = _system_call(_CREATE_RULESET, struct.pack("Q", withdrawn), 8, 0)
    for root in readable:
        for path, rights in _grants(Path(root).resolve(), [Path(path) for path in unseen]):
            with contextlib.suppress(OSError):  # it has just gone, or is not ours to see
                handle = os.open(path, os.O_PATH)
                try:
                    rule = struct.pack("=Qi", rights & withdrawn, handle)
                    _system_call(_ADD_RULE, ruleset, _PATH_BENEATH, rule, 0)
                finally:
                    os.close(handle)
    ctypes.CDLL(None).prctl(*map(ctypes.c_ulong, (_SET_NO_NEW_PRIVILEGES, 1, 0, 0, 0)))
    _system_call(_RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def _grants(path: Path, unseen: list[Path]) -> Iterator[tuple[Path, int]]:
    # A right covers everything beneath its path, so grant what lies around an unseen one.
    if path in unseen or os.path.islink(path):
        return
    if not os.path.isdir(path):
        yield path, _READ_FILE
    elif any(other.is_relative_to(path) for other in unseen):
        yield path, _READ_DIRECTORY
        for child in path.iterdir() if os.access(path, os.R_OK) else ():
            yield from _grants(child, unseen)
    else:
        yield path, _READ_FILE | _READ_DIRECTORY


def _system_call(*arguments: int | bytes) -> int:
    words = (ctypes.c_long(value) if isinstance(value, int) else value for value in arguments)
    result = ctypes.CDLL(None, use_errno=True).syscall(*words)
    if result < 0:
        raise OSError(ctypes.get_errno(), f"Landlock: {os.strerror(ctypes.get_errno())}")
    return int(result)
