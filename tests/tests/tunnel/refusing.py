"""Usage: refusing.py CALL COMMAND...

Runs a command under a seccomp filter that refuses one system call, as a container may.
"""

import ctypes
import errno
import os
import sys

ALLOW, REFUSE = 0x7FFF0000, 0x00050000 | errno.EPERM

seccomp = ctypes.CDLL("libseccomp.so.2")
seccomp.seccomp_init.restype = ctypes.c_void_p
rules = ctypes.c_void_p(seccomp.seccomp_init(ALLOW))
seccomp.seccomp_rule_add(rules, REFUSE, seccomp.seccomp_syscall_resolve_name(sys.argv[1].encode()), 0)
if seccomp.seccomp_load(rules) != 0:
    sys.exit("cannot load the filter")
os.execvp(sys.argv[2], sys.argv[2:])
