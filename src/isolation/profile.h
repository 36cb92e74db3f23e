/* The security profiles: capabilities and the system call filter. */
#pragma once

#include <linux/filter.h>

#include "base/sys.h"

#define DEFAULT_CAPABILITIES                                                         \
    (CAPABILITY(CAP_CHOWN) | CAPABILITY(CAP_DAC_OVERRIDE) | CAPABILITY(CAP_FOWNER) | \
     CAPABILITY(CAP_FSETID) | CAPABILITY(CAP_KILL) | CAPABILITY(CAP_SETUID) |        \
     CAPABILITY(CAP_SETGID) | CAPABILITY(CAP_SETPCAP) | CAPABILITY(CAP_SETFCAP) |    \
     CAPABILITY(CAP_NET_BIND_SERVICE) | CAPABILITY(CAP_SYS_CHROOT) | CAPABILITY(CAP_AUDIT_WRITE))

/* One more than any command has: the kernel lets nobody trace or reschedule a process that holds
 * a capability which they lack. This one does nothing inside a user namespace. */
#define INIT_CAPABILITIES (DEFAULT_CAPABILITIES | CAPABILITY(CAP_WAKE_ALARM))

enum filter_kind {
    FILTER_PLAIN,
    FILTER_WRITABLE_BIND, /* also refuses set-id modes */
    FILTER_NESTED,        /* allows namespaces and mounts of the sandbox's own */
    FILTER_GATEWAY,       /* not a sandbox's: sockets, threads, and reading files */
    FILTER_UNPACKING,     /* nor this: the plain one, without processes or sockets */
    FILTER_COUNT,
};

/* Written at build time by filter_compiler.c. */
extern const struct sock_fprog syscall_filters[FILTER_COUNT];
