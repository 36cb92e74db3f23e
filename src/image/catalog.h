/* What CLOCHE_HOME holds for sandboxes to start from. It is all files, which never change once they
 * have their names:
 *
 *     a layer   is a folder in the kernel's overlay format
 *     a stack   lists layers, and the defaults for commands; its id is an image's or a snapshot's
 *     an entry  gives a stack a name, on the shelf HOME_IMAGES or HOME_SNAPSHOTS
 *
 * Whatever no entry, sandbox or lease leads to is garbage. A new reference is made under the
 * catalog's lock, shared; the collector holds it alone. */
#pragma once

#include <sys/file.h>

#include "base/error.h"
#include "model/home.h"
#include "model/json.h"
#include "model/reference.h"

enum { STACK_FORMAT = 1, KEY_SIZE = DIGEST_HEX_LENGTH + 1 };
/* The kernel takes one page of mount options, which bounds their sum. */
enum { MAX_IMAGE_LAYERS = 256, MAX_SNAPSHOT_LAYERS = 64, MAX_LAYERS = 324 };

/* facts.c: small JSON files. */

/* NULL, with errno set, if FOLDER/NAME/FILE cannot be read. file may be NULL. */
json_t *facts_read(int dir_fd, const char *folder, const char *name, const char *file);
/* Makes or replaces a file, which only becomes visible elsewhere by a rename. */
MUST_CHECK int facts_write(int dir_fd, const char *path, const json_t *facts);

/* lease.c: a folder to work in, whose wants count as references for as long as it is open. */

struct lease {
    int home_fd; /* borrowed */
    int fd;
    char name[17];
};

#define NO_LEASE ((struct lease){ .fd = -1 })
#define LEASE_WANTS "wants"

/* how is LOCK_SH or LOCK_EX. Returns a descriptor that holds the lock. */
MUST_CHECK int catalog_lock(int home_fd, int how, struct cloche_error *err);
MUST_CHECK int lease_open(int home_fd, struct lease *out, struct cloche_error *err);
/* Keeps the stack or layer called key. Only after this may it be looked for. */
MUST_CHECK int lease_want(const struct lease *lease, const char *key, struct cloche_error *err);
/* The same for the files in HOME_DOWNLOADS that are called key, with any suffix. */
MUST_CHECK int lease_want_download(const struct lease *lease, const char *key,
                                   struct cloche_error *err);
/* Moves the lease's own name to FOLDER/KEY. -EEXIST if that is there, and is a folder. */
MUST_CHECK int lease_publish(const struct lease *lease, const char *name, const char *folder,
                             const char *key);

/* stack.c */

MUST_CHECK int stack_read(int home_fd, const char *id, json_t **out, struct cloche_error *err);
/* config is the image's own, or NULL. Any memory is taken from the lease's folder. The stack
 * survives a power cut once the lease's file system has been synced. */
MUST_CHECK int stack_write(const struct lease *lease, const char *id, json_t *stack,
                           const struct buffer *config, struct cloche_error *err);
MUST_CHECK int stack_read_config(int home_fd, const char *id, struct buffer *out);

/* shelf.c. An entry has name, id and whatever describes it; reading adds last_used_at. */

struct shelf {
    int home_fd;
    const char *folder;
    const char *realm; /* which its entries have as their owner, or NULL */
};

/* -ENOENT if there is none. */
MUST_CHECK int shelf_read(struct shelf shelf, const char *name, json_t **out,
                          struct cloche_error *err);
/* Those of every realm, the most recently used first. */
MUST_CHECK int shelf_list(int home_fd, const char *folder, json_t **out, struct cloche_error *err);
/* Syncs first, so that the entry and all that it leads to survive a power cut. Without replace,
 * -EEXIST if the name is taken. */
MUST_CHECK int shelf_add(const struct lease *lease, struct shelf shelf, const json_t *entry,
                         bool replace, struct cloche_error *err);
MUST_CHECK int shelf_remove(struct shelf shelf, const char *name, struct cloche_error *err);
void shelf_touch(struct shelf shelf, const char *name);
/* Says that the name is taken. */
MUST_CHECK int shelf_refuse(const char *name, struct cloche_error *err);
MUST_CHECK int shelf_say_missing(const char *shelf, const char *name, struct cloche_error *err);
/* For sorting pointers to entries. */
int shelf_by_last_use(const void *a, const void *b);
