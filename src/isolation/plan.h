/* All that the builder, the child that becomes init, needs. The keeper prepares it. */
#pragma once

#include <fcntl.h>

#include "image/image.h"
#include "isolation/disk.h"
#include "isolation/namespaces.h"

struct plan {
    const struct spec *spec;
    const char *home;
    const char *init_path;
    const char *hostname;
    const json_t *image;
    size_t layer_count;
    char variant[32]; /* the folder in each layer to use in its place, or "" */
    const char *base; /* a folder under the layers, or NULL */
    const struct disk *disk;
    bool fleeting;      /* the disk need not survive a crash */
    bool used_before;   /* the disk may have been mounted already */
    bool lenient;       /* a bind whose source has gone is left out */
    bool host;          /* the machine's system folders go over the layers */
    bool has_workspace; /* the image has its own /workspace */
    bool has_root_home;
    bool machine; /* see room.c */
    bool kvm;
    const struct buffer *authority; /* the sandbox's CA, or empty */
    struct buffer image_authorities;
    bool has_usual_bundle; /* those are at USUAL_BUNDLE, through no symlink */
    struct id_pair user;
    const struct ids *ids;
    const struct namespaces *namespaces;
    const struct cgroup *cgroup;
    int bind_map_fds[MAX_MOUNTS]; /* for each of spec's mounts, or -1 */
    int workspace_map_fd;
    int control_fd;
};

/* builder_child.c: given a plan, builds the sandbox around itself and executes init, or reports why
 * not. Its working directory is the sandbox's folder. */
_Noreturn void builder_run(void *argument);

/* layers.c, for the keeper. */

/* Sets what the plan says of the image's contents. */
MUST_CHECK int layers_inspect(struct plan *plan, struct cloche_error *err);
/* Where the caller has traded places with root, the image's files would have too. Each layer then
 * gets a copy with the owners traded back, once. Call in the sandbox's user namespace. */
MUST_CHECK int layers_prepare(struct plan *plan, struct cloche_error *err);

/* workspace.c: makes the folder mask, with a whiteout for all in shown that is excluded. */
MUST_CHECK int workspace_write_mask(const struct plan *plan, const char *shown, const char *mask,
                                    struct cloche_error *err);

/* root.c: mounts the copy-on-write root and makes it the working directory. */
MUST_CHECK int root_assemble(const struct plan *plan, struct cloche_error *err);

/* binds.c. Sources are opened while the host is in view, and attached once it is not. */
MUST_CHECK int binds_prepare_maps(struct plan *plan, struct cloche_error *err);
/* Call with the rights over the volumes' files. */
MUST_CHECK int binds_prepare_volumes(const struct plan *plan, struct cloche_error *err);
MUST_CHECK int binds_open(const struct plan *plan, int fds[MAX_MOUNTS], struct cloche_error *err);
MUST_CHECK int binds_attach(const struct plan *plan, const int fds[MAX_MOUNTS],
                            struct cloche_error *err);

/* kernel_mounts.c: /dev, /proc and /sys, in the same two steps. */
enum { DEVICE_COUNT = 7 };

struct kernel_mounts {
    int proc_fd;
    int sys_fd;
    bool bound_devices;
    size_t device_count;
    int device_fds[DEVICE_COUNT];
};

MUST_CHECK int kernel_mounts_open(const struct plan *plan, struct kernel_mounts *mounts,
                                  struct cloche_error *err);
MUST_CHECK int kernel_mounts_attach(const struct kernel_mounts *mounts, const struct spec *spec,
                                    struct cloche_error *err);

/* room.c: for a virtual machine, in the same two steps, between the binds and the kernel's. */
struct room {
    int fd;
    int host_fds[HOST_FOLDER_COUNT];
};
MUST_CHECK int room_open(struct room *room, struct cloche_error *err);
MUST_CHECK int room_enter(const struct room *room, struct cloche_error *err);

/* mount.c: the steps that those are made of. Each returns a negative errno on failure. */

/* Opens a path of the host whose symlinks were resolved when it was accepted. One that has
 * appeared since may be a sandbox's work, and is refused. */
MUST_CHECK int mount_open_source(const char *path);
/* A detached copy of the mount at path, with MOUNT_ATTR_* set. map_fd, unless -1, maps its ids. */
MUST_CHECK int mount_clone(const char *path, bool recursive, uint64_t attributes, int map_fd);
/* Sets MOUNT_ATTR_* on a detached mount, and maps its ids by map_fd unless that is -1. */
MUST_CHECK int mount_change(int mount_fd, bool recursive, uint64_t attributes, int map_fd);
/* A detached, new file system. options are key and value by turns, ending with a
 * NULL key. A NULL value sets a flag. */
MUST_CHECK int mount_new(const char *type, unsigned attributes, const char *const *options);
/* Attaches a detached mount at path, which may not go through a symlink. */
MUST_CHECK int mount_attach(int mount_fd, const char *path);
MUST_CHECK int mount_attach_at(int mount_fd, int target_fd);
/* What this process makes from now on belongs to these ids of the sandbox. */
void mount_act_as(const struct plan *plan, struct id_pair inside);
