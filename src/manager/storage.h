/* Shared by the parts of the manager that deal with images, snapshots, volumes and workspaces. */
#pragma once

#include <limits.h>

#include "image/image.h"
#include "manager/internal.h"
#include "manager/tasks.h"

/* jobs.c: running cloche-image and cloche-disk. */

/* A lease that removes its folder, whoever's files are in it. */
struct work {
    const struct call *call;
    struct lease lease;
};

#define NO_WORK ((struct work){ .lease.fd = -1 })
MUST_CHECK int work_open(const struct call *call, struct work *out, struct cloche_error *err);
void work_close(struct work *work);
#define auto_work AUTO(work_close)
/* Removes name from HOME_WORK. */
MUST_CHECK int work_discard(const struct call *call, const char *name, struct cloche_error *err);

struct errand {
    const char *program;
    const char *verb;
    json_t *args;      /* is taken over */
    struct loan *loan; /* is ended by the job, or NULL */
    int file_fd;       /* 0 for none */
    json_t *items;     /* gets the job's items; if NULL, they are progress */
};

#define IMAGE_PROGRAM "cloche-image"
#define DISK_PROGRAM "cloche-disk"
MUST_CHECK int work_run(const struct work *work, struct errand errand, json_t **out,
                        struct cloche_error *err);

/* collect.c */

enum collection {
    COLLECT_GARBAGE,
    COLLECT_OVER_BUDGET, /* also evicts images, until the rest fit the budget */
    COLLECT_UNUSED,      /* also evicts every image that nothing needs */
};

/* Adds the names of what it evicts to evicted, and what it frees to *freed_bytes; either may be
 * NULL. */
MUST_CHECK int storage_collect(const struct call *call, enum collection what, json_t *evicted,
                               int64_t *freed_bytes, struct cloche_error *err);
/* Moves FOLDER/NAME out of reach, under the catalog's lock. storage_empty_trash() removes it. */
MUST_CHECK int storage_trash(const struct manager *manager, const char *folder, const char *name);
MUST_CHECK int storage_empty_trash(const struct call *call, struct cloche_error *err);
/* Call when a sandbox no longer has the stack id, which it knew as reference. */
void storage_release(const struct call *call, const char *id, const char *reference);

/* The same for all that a record has had, once it is being removed. */
void storage_release_record(struct manager *manager, const struct record *record);

static inline struct shelf shelf_of(const struct call *call, const char *folder)
{
    return (struct shelf){ call->manager->home_fd, folder, call->realm };
}

/* uploads.c */

struct upload_id {
    char text[SANDBOX_ID_LENGTH + 1];
};

MUST_CHECK int upload_locate(const struct call *call, const char *id, char path[PATH_MAX],
                             struct cloche_error *err);
/* "" unless workspace, which may be NULL, is an upload's folder. */
struct upload_id upload_find(const struct manager *manager, const char *workspace);
void upload_mark_used(const struct manager *manager, const char *workspace);
/* Whether it is new, and no sandbox has had it yet. */
bool upload_is_awaited(int uploads_fd, const char *id);

/* grants.c */

enum folder_use {
    FOLDER_READ,
    FOLDER_WRITE,
    FOLDER_STEADY, /* read, where no caller can write */
};

MUST_CHECK int grants_check_folder(const struct call *call, const char *given, enum folder_use use,
                                   const char *field, struct cloche_error *err);
MUST_CHECK int grants_check_workspace(const struct call *call, const json_t *workspace,
                                      enum folder_use use, struct cloche_error *err);
MUST_CHECK int grants_check_registry(const struct call *call, const char *registry,
                                     struct cloche_error *err);
/* source, which may be NULL, is an image as a spec has it. */
MUST_CHECK int grants_check_source(const struct call *call, const char *source, const char *field,
                                   struct cloche_error *err);
MUST_CHECK int grants_check_import(const struct call *call, const char *source,
                                   struct cloche_error *err);
/* field names a file to write. */
MUST_CHECK int grants_check_output(const struct call *call, const json_t *args, const char *field,
                                   struct cloche_error *err);
MUST_CHECK int grants_check_stack(const struct call *call, const json_t *stack,
                                  struct cloche_error *err);
/* For one that is to be started again: the operator may have taken something back. */
MUST_CHECK int grants_check_record(const struct call *call, const struct record *record,
                                   struct cloche_error *err);
/* args is a spec or an update. */
MUST_CHECK int grants_check_network(const struct call *call, const json_t *args, bool settled,
                                    struct cloche_error *err);
MUST_CHECK int grants_cap_network(const struct call *call, json_t *spec);

/* images.c */

/* Finds, pulls or imports what spec's image names, and sets that to its lasting name. work is
 * opened only to pull or import, and then keeps the stack. */
MUST_CHECK int image_resolve(json_t *spec, struct work *work, json_t *warnings, json_t **out,
                             struct cloche_error *err);
MUST_CHECK int image_of_record(const struct manager *manager, const struct record *record,
                               json_t **out, struct cloche_error *err);
MUST_CHECK int source_import(struct work *work, const json_t *source, bool snapshot, json_t **out,
                             struct cloche_error *err);

/* entries.c */

/* Where the operator shares them, an owner's images hide the operator's of the same name. */
bool shelf_shows_realm(const struct call *call, const char *shelf, const char *realm);
struct shelf shelf_of_entry(const struct call *call, const char *folder, const json_t *entry);
MUST_CHECK int entries_visible(const struct call *call, const char *shelf, json_t **out,
                               struct cloche_error *err);
/* The stack of the entry called name, kept by work if that is open. */
MUST_CHECK int image_of_entry(const struct work *work, struct shelf shelf, const char *name,
                              json_t **out, struct cloche_error *err);
/* Adds made, a job's result, to a shelf as name, with more members from extra, which it takes over.
 */
MUST_CHECK int entry_add(const struct work *work, const char *shelf, const char *name, json_t *made,
                         json_t *extra, bool replace, struct cloche_error *err);
MUST_CHECK int entry_export(const struct call *call, const char *shelf, const json_t *entry,
                            const json_t *args, json_t **out, struct cloche_error *err);
MUST_CHECK int entries_list(const struct call *call, const char *shelf, json_t **out,
                            struct cloche_error *err);
MUST_CHECK int entry_remove(const struct call *call, const char *shelf, json_t *entry, json_t **out,
                            struct cloche_error *err);
/* Adds its defaults, its layers and the sandboxes that use it. */
MUST_CHECK int entry_describe(const struct call *call, const char *shelf, json_t *entry,
                              struct cloche_error *err);

/* volumes.c: makes those that its spec names and that are missing. Needs the catalog's lock. */
MUST_CHECK int volumes_ensure(struct manager *manager, const struct record *record,
                              json_t *warnings, struct cloche_error *err);
/* Describes the volume with that name or id, if the caller may reach it, but for its sandboxes. */
MUST_CHECK int volume_look_up(const struct call *call, const char *key, json_t **out,
                              struct cloche_error *err);
bool spec_has_volumes(const json_t *spec);
/* Removes the ephemeral volumes of a sandbox that is being removed. */
void volumes_release(const struct call *call, const json_t *spec);
/* The record's spec, with each volume called as its folder is. */
json_t *volumes_qualify(const struct record *record);

/* snapshots.c */
/* Refuses a sandbox whose provider cannot lend its disk, or the memory that args asks for. */
MUST_CHECK int disk_check_able(const struct call *call, const struct record *record,
                               const json_t *args, struct cloche_error *err);

/* Borrows the sandbox's disk. freeze is "always", "if-possible" or NULL. The loan's terms become
 * the arguments of a job, with the workspace described in their image. With memory, that of a
 * running virtual machine is put in work, and described in them. */
MUST_CHECK int disk_borrow(const struct work *work, struct record *record, const char *freeze,
                           bool memory, struct loan *out, struct cloche_error *err);
struct capture {
    const char
        *only;   /* if set, the stack is `host` with that name alone of the workspace's changes */
    bool memory; /* too, if there is any */
    json_t *warnings;
};
/* Makes a stack of the disk, which work keeps, and gives {id, size_bytes, layer_count, memory}. */
MUST_CHECK int disk_capture(const struct work *work, struct record *record, struct capture what,
                            json_t **out, struct cloche_error *err);

/* machine.c */
/* Adds what a later spec must agree with to a loan's description of memory. */
MUST_CHECK int memory_describe(json_t *memory, const json_t *spec, json_t *warnings);
/* Refuses a spec that cannot take image's memory. One that is new gets what it leaves out. */
MUST_CHECK int memory_inherit(json_t *spec, const json_t *image, bool is_new, json_t *warnings,
                              struct cloche_error *err);

/* create.c: whether its image is a snapshot of a virtual machine. */
bool spec_is_from_machine(const struct call *call, const json_t *spec);

/* spec.c */

/* Checks a spec, and gives it all that it takes from the caller's disk, settings and image. */
MUST_CHECK int spec_settle(const struct provider *provider, json_t *spec, struct work *work,
                           json_t *warnings, json_t **image, struct cloche_error *err);
/* Applies the entrypoint, and the image's command, to a command that the sandbox is made with. */
MUST_CHECK int command_complete(const json_t *spec, const json_t *image, json_t *command);
/* Gives spec the workspace that image holds changes to, if it has one. */
MUST_CHECK int workspace_inherit(json_t *spec, const json_t *image, struct cloche_error *err);
/* The record's {created_at, inode} for spec's workspace over image; null if it has none. */
json_t *workspace_birth(const json_t *spec, const json_t *image);
