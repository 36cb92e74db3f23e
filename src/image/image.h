/* From the name of an image to the folders that it is made of. */
#pragma once

#include "base/error.h"
#include "model/json.h"

/* Describes the image for a provider:
 *
 *     reference  the name in a form that means the same from any working directory
 *     host       true if the machine's own system folders lie over a generated layer
 *     layers     folders, topmost first
 *     env, shell defaults for commands
 */
MUST_CHECK int image_resolve(const char *home, const char *reference, json_t **out,
                             struct cloche_error *err);

/* The folders at the machine's root that `host` shows. NULL-terminated. On most machines all but
 * the first are symlinks into it, or absent. */
extern const char *const host_folders[];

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
