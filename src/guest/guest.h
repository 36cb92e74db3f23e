/* cloche-guest: the first process of a virtual machine. It builds the sandbox there, starts init in
 * it, and joins init's streams to the host's lanes. It never touches the sandbox's files. */
#pragma once

#include "mux/mux.h"
#include "wire/machine.h"

#define CGROUPS "/sys/fs/cgroup"
#define WORK_CGROUP CGROUPS "/work"

struct guest {
    struct loop loop;
    struct mux mux;
    int files_port_fd;
    int courier_fd; /* -1 until the sandbox is built, as are these two */
    int init_fd;
    struct channel control;
    pid_t init_pid;
    struct watch init_watch;
    bool init_gone;
    uint64_t command_count;
    bool courier_halted;
    int memory_events_fd;
    int pids_events_fd;
    struct cloche_error failure; /* of building the sandbox, for the answer to MUX_PROCEED */
};

/* boot.c: all that is the same for every sandbox, and so is in the template. Returns the port for
 * the lanes. */
MUST_CHECK int boot_machine(struct guest *guest, struct cloche_error *err);

/* interfaces.c */
MUST_CHECK int interfaces_bring_up(void);
MUST_CHECK int interfaces_add_ipv6(void);

/* courier.c: a process that carries FUSE requests to the host, and the answers back. */

/* Returns a socket for the next two. */
MUST_CHECK int courier_start(int fuse_fd, int port_fd);
/* Returns once nothing is on its way. */
MUST_CHECK int courier_halt(int courier_fd);
MUST_CHECK int courier_go_on(int courier_fd);

/* sandbox.c: setup is the frame that init starts with. */
MUST_CHECK int sandbox_start(struct guest *guest, const struct machine_sandbox *sandbox,
                             const struct reader *setup, struct cloche_error *err);

/* root.c: in the child that becomes init, mounts the sandbox's files and enters them. */
MUST_CHECK int root_enter(const struct machine_sandbox *sandbox, int fuse_fd, int mounted_fd,
                          struct cloche_error *err);

/* lanes.c */

MUST_CHECK int lanes_open(struct guest *guest, struct reader *request);
void lanes_on_unit(struct lane *lane, const struct frame *frame);
/* For a new host: commands wait to be adopted, and the rest is closed. */
void lanes_orphan(struct guest *guest);
void lanes_drop_orphans(struct guest *guest);
