/* Starting a child in new namespaces or a cgroup, for programs that have one thread. */
#pragma once

#include <sys/types.h>

#include "base/cleanup.h"

/* The child's stack. It must stay until the child has executed a program or exited. */
struct child_stack {
    _Alignas(16) uint8_t bytes[192 * 1024];
};

/* Starts a child that runs body, which must not return. With no stack it is like fork(). It starts
 * in cgroup_fd, unless that is -1: moving it later would take a machine-wide lock. Returns its pid,
 * or -1 and sets errno.
 *
 * Copying and then discarding an address space is most of what a short-lived child costs, so the
 * child may share this process's memory, errno included, or may not. Without CLONE_VFORK in flags,
 * it must keep to system calls. */
pid_t clone_child(uint64_t flags, int cgroup_fd, struct child_stack *stack, void (*body)(void *),
                  void *argument);
