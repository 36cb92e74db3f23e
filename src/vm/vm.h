/* cloche-vm: stands in for init in a native sandbox, and runs a virtual machine there. Trusts the
 * keeper. The guest is hostile, and so may be QEMU and the server of its files. */
#pragma once

#include "model/json.h"
#include "mux/mux.h"
#include "wire/machine.h"

enum { ANSWER_TIMEOUT_MS = 30000, CONSOLE_BYTES = 2048 };

struct child {
    pid_t pid;
    int fd; /* a pidfd, or -1 */
    struct watch watch;
};

struct vm {
    struct loop loop;
    struct guest_setup setup; /* of this process's own sandbox */
    struct watch control_watch;
    struct buffer plan_frame;
    struct machine_plan plan;

    struct mux mux;
    uint32_t last_lane;
    uint32_t heard; /* the type of the guest's last answer, or 0 */
    struct cloche_error refusal;
    bool asleep;   /* it has been told to */
    size_t hushes; /* that it has yet to answer */
    bool finished;

    /* QEMU's ends of the two ports and of the console, which outlast any one QEMU. */
    int lanes_fd, files_fd, console_fd;
    struct child qemu;
    struct channel monitor;
    int ram_fd;
    int shelved_fd; /* the memory, while there is no QEMU; else -1 */

    struct child server;
    int server_fd;

    int said_fd;
    struct watch said_watch;
    char said[CONSOLE_BYTES]; /* the last that QEMU and the guest's console printed */
    size_t said_size;
};

/* children.c */

/* Runs body with fds as its descriptors. The machine ends when it does. */
MUST_CHECK int child_start(struct vm *vm, struct child *child, const int *fds, size_t count,
                           void (*body)(const struct vm *vm, void *argument), void *argument,
                           struct cloche_error *err);
void child_end(struct vm *vm, struct child *child);
MUST_CHECK int console_open(struct vm *vm);
/* Adds to err what was printed last, if that may explain it. */
int console_explain(struct vm *vm, struct cloche_error *err);
/* Tells the keeper why, and exits. */
_Noreturn void vm_fail(struct vm *vm, struct cloche_error *err);

/* qemu.c: boots from files, or with NULL waits to be restored. */
MUST_CHECK int qemu_start(struct vm *vm, const int files[MACHINE_FILE_COUNT],
                          struct cloche_error *err);
void qemu_end(struct vm *vm);

/* monitor.c: QMP. */

MUST_CHECK int monitor_greet(struct vm *vm, struct cloche_error *err);
MUST_CHECK int monitor_run(struct vm *vm, const char *command, struct cloche_error *err);
/* Moves the state of the CPUs and the devices to or from fd. */
MUST_CHECK int monitor_migrate(struct vm *vm, int fd, bool incoming, struct cloche_error *err);

/* memory.c. The file is left at the place for what share_save() writes. */

/* The guest must be quiet. It stays stopped. */
MUST_CHECK int memory_save(struct vm *vm, int fd, struct cloche_error *err);
/* Starts a QEMU, which stays stopped. */
MUST_CHECK int memory_restore(struct vm *vm, int fd, struct cloche_error *err);

/* power.c: each carries out an order. */

MUST_CHECK int power_prepare(struct vm *vm, struct cloche_error *err);
MUST_CHECK int power_boot(struct vm *vm, int stream_fd, struct cloche_error *err);
MUST_CHECK int power_lull(struct vm *vm, int64_t timeout_ms, struct cloche_error *err);
MUST_CHECK int power_save(struct vm *vm, int file_fd, struct cloche_error *err);
/* Takes over file_fd. */
void power_shelve(struct vm *vm, int file_fd);
MUST_CHECK int power_wake(struct vm *vm, struct cloche_error *err);

/* streams.c */

/* Takes over both descriptors. stdin_fd may be -1. */
void stream_join(struct vm *vm, enum lane_purpose purpose, uint32_t number, int fd, int stdin_fd);
/* Has what the gateway sends to a port on loopback go on into the guest. */
MUST_CHECK int port_forward(struct vm *vm, uint16_t port, bool udp);
