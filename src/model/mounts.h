/* What a spec mounts: folders of the host, volumes and tmpfs. */
#pragma once

#include "model/schema.h"

enum { MAX_MOUNTS = 64, MAX_PATH_BYTES = 4095 };

enum mount_type { MOUNT_BIND, MOUNT_VOLUME, MOUNT_TMPFS };

extern const struct field mount_fields[];

struct spec_mount {
    enum mount_type type;
    const char *source;  /* a path of the host, or a volume's name */
    const char *subpath; /* in a volume, or NULL */
    const char *target;
    bool read_only;
    bool no_exec;
    uint64_t size_bytes; /* of a tmpfs; 0 for the default */
    unsigned mode;       /* of a tmpfs */
};

/* The rules that span the fields of one mount. */
int check_mount(const char *key, const json_t *mount, struct cloche_error *err);
int check_absolute(const char *key, const json_t *value, struct cloche_error *err);
/* Reads checked mounts, parents before their children, and returns how many. Check pool. */
size_t mounts_read(const json_t *mounts, struct pool *pool, struct spec_mount out[MAX_MOUNTS]);
/* Whether mount is of a volume, and then its name. */
const char *mount_volume_name(const json_t *mount);

/* Before a name or an id, it has a file operation take a volume in place of a sandbox. */
#define VOLUME_PREFIX "volume:"
