/* The native sandbox, from nothing to a running init and back. For the keeper only: it changes
 * the state of the calling process, which must have one thread. */
#pragma once

#include "isolation/disk.h"
#include "isolation/namespaces.h"
#include "isolation/wiring.h"
#include "wire/channel.h"

struct isolation_request {
    const char *id;
    const char *home;
    const char *init_path;
    const char *hostname;
    const struct spec *spec;
    const json_t *image; /* see image/image.h */
    int64_t rollbacks;
    bool first;
    bool machine; /* it is for QEMU, and init_path is cloche-vm */
    bool kvm;
    bool fleeting; /* the disk need not survive a crash */
    bool dormant;  /* only its files are wanted, so a bind whose source has gone is left out */
    /* Called as late as can be, before anything is made that could be left behind. It sets
     * folder_fd to the sandbox's folder, and makes that the working directory. */
    int (*make_folder)(struct isolation_request *request, struct cloche_error *err);
    int folder_fd;
    const struct buffer *authority; /* a CA to trust, unless it is empty after make_folder */
};

struct isolation {
    pid_t init_pid;
    int init_fd; /* a pidfd */
    struct channel control;
    struct ids ids;
    struct id_pair user;
    struct disk disk;
    struct wiring wiring; /* begun by isolation_start() */
    struct cgroup cgroup;
    struct namespaces namespaces;
    /* Keeps the last unmount, which syncs a whole file system, out of init's exit. */
    int mounts_fd;
    int host_layer_fd;
};

void isolation_init(struct isolation *isolation);

/* Whether it fails or not, isolation_close() must follow. */
MUST_CHECK int isolation_start(struct isolation *isolation, struct isolation_request *request,
                               json_t *warnings, struct cloche_error *err);

/* Must follow isolation_start(): only this says whether the sandbox was built. */
MUST_CHECK int isolation_await_init(struct isolation *isolation, int cancel_fd,
                                    struct cloche_error *err);

/* Kills init, and with it every process inside. */
void isolation_kill(struct isolation *isolation);

/* Kills init, waits for it and lets go of the mounts, which may take a while. */
void isolation_close(struct isolation *isolation);

/* Gives an ordinary user's process the rights over the files of all that user's ids, with the user
 * as root. It must have one thread. Returns which ids there are. */
MUST_CHECK int isolation_gain_rights(enum id_mode *mode, struct cloche_error *err);

/* Removes the cgroups of the sandbox with that id, and if asked its folder. Idempotent: it is also
 * what clears up after a keeper that was killed. */
MUST_CHECK int isolation_destroy(int sandboxes_fd, const char *id, bool with_folder,
                                 struct cloche_error *err);
