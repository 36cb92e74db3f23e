/* What a sandbox starts from, as a provider is told of it: a stack, with its id if it is stored.
 *
 *     base          "host", "rootfs:DIR" or absent: what lies under the layers
 *     layers        their keys, topmost first
 *     image_layers  how many of them, from the bottom, were imported and not captured
 *     origin        the id of the image or imported snapshot that it was first made from
 *     env, shell, user, workdir, entrypoint, cmd   defaults for commands
 *     workspace     {path, exclude, created_at, inode, uid, gid}, if the layers hold changes to one
 *     memory        {size_bytes, accelerator, ram_bytes, cpu_count, commands, spec}, if the stack
 * has a virtual machine's in STACK_MEMORY
 */
#pragma once

#include "image/catalog.h"

#define DEFAULT_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

/* The stack of `host` or `rootfs:DIR`, which has no layers. Its base means the same from any
 * working directory. */
MUST_CHECK int image_of_base(const char *home, const char *reference, json_t **out,
                             struct cloche_error *err);
/* For a provider that runs elsewhere. */
json_t *image_of_nothing(void);
/* A stored stack, whose base must still be usable. */
MUST_CHECK int image_of_id(const char *home, int home_fd, const char *id, json_t **out,
                           struct cloche_error *err);

bool image_is_host(const json_t *image);
/* The folder of a rootfs: base, or NULL. */
const char *image_rootfs(const json_t *image, struct pool *pool);

/* The folders at the machine's root that `host` shows. NULL-terminated. On most machines all but
 * the first are symlinks into it, or absent. */
enum { HOST_FOLDER_COUNT = 7 };
extern const char *const host_folders[HOST_FOLDER_COUNT + 1];

/* Opens the layer under `host`: a fresh /etc and an empty skeleton. It is built, in scratch_fd,
 * when the machine has changed, and then cached in home. The layer is at path, and stays there
 * for as long as the descriptor that is returned is open. */
MUST_CHECK int host_layer_open(const char *home, int scratch_fd, char *path, size_t path_size,
                               struct cloche_error *err);

/* Removes the cached layers that no sandbox is using. */
void host_layer_prune(const char *home);

/* host_contents.c: fills an empty folder, and sums up what it would be filled from. */
MUST_CHECK int host_contents_write(int layer_fd, struct cloche_error *err);
uint64_t host_contents_fingerprint(void);
