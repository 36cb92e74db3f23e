/* What a keeper tells a virtual machine, and the guest's own addresses.
 *
 * The stream of ORDER_BOOT carries one byte for each enum machine_file, with that file unless there
 * is none, and then MACHINE_PLAN. A snapshot keeps its guest's programs, so what cloche-guest reads
 * is a stored format. */
#pragma once

#include "wire/guest.h"

enum machine_file {
    MACHINE_KERNEL,
    MACHINE_MODULES, /* a cpio archive */
    MACHINE_AGENT,   /* cloche-guest */
    MACHINE_INIT,
    MACHINE_MEMORY, /* to restore instead of booting: a template, or a snapshot's */
    MACHINE_DRAFT,  /* to make a template in, after a boot */
    MACHINE_FILE_COUNT,
};

/* How long a guest gets to come to rest before it is frozen anyway. */
enum { LULL_TIMEOUT_MS = 3000 };
enum { MACHINE_PLAN = 32, MACHINE_MAX_MOUNTS = 64 };

/* In the native sandbox that QEMU runs in, the guest's files. */
#define MACHINE_ROOT "/guest"

/* QEMU's user networking. The guest has the address that a native sandbox has. */
#define MACHINE_NETWORK "192.0.2.0/29"
#define MACHINE_NETMASK "255.255.255.248"
#define MACHINE_ROUTER "192.0.2.1"
#define MACHINE_ADDRESS "192.0.2.2"
#define MACHINE_RESOLVER "192.0.2.3"
#define MACHINE_NETWORK6 "fd0c:10c4:e00::/64"
#define MACHINE_ROUTER6 "fd0c:10c4:e00::1"
#define MACHINE_ADDRESS6 "fd0c:10c4:e00::2"

/* Saved memory can be restored only on the same. */
struct machine_shape {
    uint64_t ram_bytes;
    uint32_t cpu_count;
    uint32_t kvm; /* 1, or 0 for emulation */
};

struct machine_mount {
    const char *target;
    const char *tmpfs_options; /* "" for one that the host shares */
    bool read_only;
    bool no_exec;
};

/* The sandbox inside the guest. */
struct machine_sandbox {
    const char *hostname;
    uint64_t memory_bytes;
    uint64_t pids;
    uint64_t shm_bytes;
    bool ipv6;
    bool restricted;
    bool nested_userns;
    bool hide_processes;
    uint32_t mount_count;
    struct machine_mount mounts[MACHINE_MAX_MOUNTS];
};

struct machine_plan {
    const char *qemu;
    struct machine_shape shape;
    bool host_image;
    bool has_workspace;
    struct machine_sandbox sandbox;
};

/* The strings that are decoded point into the frame. */
void machine_sandbox_encode(const struct machine_sandbox *sandbox, struct buffer *out);
void machine_sandbox_decode(struct reader *reader, struct machine_sandbox *out);
void machine_plan_encode(const struct machine_plan *plan, struct buffer *out);
MUST_CHECK int machine_plan_decode(struct reader *reader, struct machine_plan *out);
