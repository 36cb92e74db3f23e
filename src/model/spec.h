/* What a caller asks of a sandbox and of a command. Both travel and are stored as JSON. */
#pragma once

#include "model/mounts.h"

#define DEFAULT_MEMORY_BYTES (2 * GIB)
#define DEFAULT_RESERVE_BYTES (2 * GIB)
#define DEFAULT_MAX_OUTPUT_BYTES MIB
#define MAX_DURATION_MS (INT64_C(3650) * 86400000)
#define DEFAULT_WORKDIR "/workspace"
/* A workspace that was sent to a server is this, and its id. */
#define UPLOAD_PREFIX "upload:"
/* Inside every sandbox: bin/ holds the named scripts, contexts/ the state of named shells. */
#define GUEST_FOLDER "/.cloche"
/* With secrets: the sandbox's CA, and that with the image's own. */
#define GUEST_AUTHORITY GUEST_FOLDER "/ca.crt"
#define GUEST_BUNDLE GUEST_FOLDER "/ca-bundle.crt"
#define USUAL_BUNDLE "/etc/ssl/certs/ca-certificates.crt"
#define MAX_CA_BUNDLE_BYTES (4 * MIB)
/* Where images keep theirs, that one first. NULL-terminated. */
extern const char *const usual_bundles[];
enum { DEFAULT_PIDS = 1024, DEFAULT_GRACE_MS = 10000, MAX_NAME_BYTES = 128, MAX_EXCLUDES = 256 };

enum log_level { LEVEL_ERROR, LEVEL_WARN, LEVEL_INFO, LEVEL_DEBUG, LEVEL_TRACE };
/* NULL-terminated. */
extern const char *const log_level_names[];
extern const char *const expiry_names[];

extern const struct field spec_fields[];
/* The part of it that limits resources. */
extern const struct field size_fields[];
/* The part of a spec that can be changed later. */
extern const struct field setting_fields[];
/* What a record says of a sandbox besides its spec. */
extern const struct field identity_fields[];
extern const struct field command_fields[];

/* For the names of sandboxes, volumes and snapshots. */
enum { MAX_ARGUMENT_BYTES = 128 * 1024 - 1 };
int check_variable(const char *key, const json_t *value, struct cloche_error *err);
int check_name(const char *key, const json_t *value, struct cloche_error *err);
/* For the owner of a key. */
int check_owner(const char *key, const json_t *value, struct cloche_error *err);
int check_label(const char *key, const json_t *value, struct cloche_error *err);
enum { MAX_COMMAND_METADATA_BYTES = 256 << 10 };
enum { MAX_LABELS = 64, MAX_LABEL_BYTES = 1024, MAX_METADATA_BYTES = 64 << 10 };

/* An update's labels. labels_merge() gives fields those of old, as changes leave them. */
extern const struct field relabel_fields[];
MUST_CHECK int labels_merge(const json_t *old, const json_t *changes, json_t *fields,
                            struct cloche_error *err);
/* The rules that span the fields of a command. */
MUST_CHECK int command_check(const json_t *command, struct cloche_error *err);

/* The rules that span fields. spec has passed spec_fields. */
MUST_CHECK int spec_check(const json_t *spec, struct cloche_error *err);

/* A checked spec, read for building a sandbox. A limit of 0 was not asked for. */
struct spec {
    const json_t *json;
    struct pool pool;
    const char *user;      /* "" for the default */
    const char *workdir;   /* NULL for the default */
    const char *workspace; /* a folder of the host, or NULL */
    uint64_t millicpus;
    uint64_t memory_bytes;
    uint64_t disk_bytes;
    uint64_t default_tmpfs_bytes;
    uint64_t pids;
    uint64_t usual_memory_bytes; /* for where those two were not asked for */
    uint64_t usual_pids;
    uint64_t shm_bytes; /* with its default applied */
    bool restricted;
    bool nested_userns;
    bool hide_processes;
    bool add_user;
    bool sudo;
    bool ephemeral;
    bool stop_with_main;
    bool shows_host_files; /* by a bind or a workspace */
    bool has_writable_bind;
    struct spec_mount mounts[MAX_MOUNTS]; /* parents before their children */
    size_t mount_count;
};

/* out borrows json. */
MUST_CHECK int spec_read(const json_t *json, struct spec *out, struct cloche_error *err);

/* The limits, with their defaults applied. */
static inline uint64_t spec_memory_bytes(const struct spec *spec)
{
    return spec->memory_bytes ? spec->memory_bytes : spec->usual_memory_bytes;
}

static inline uint64_t spec_pids(const struct spec *spec)
{
    return spec->pids ? spec->pids : spec->usual_pids;
}

/* Reads one member of "ulimits"; -1 there is UINT64_MAX here. */
void ulimit_read(const json_t *limit, uint64_t *soft, uint64_t *hard);
