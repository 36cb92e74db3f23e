/* What a spec mounts. Trusts no input. */
#include "model/mounts.h"

#include "base/path.h"
#include "base/text.h"
#include "model/spec.h"

static const char *const type_names[] = { "bind", "volume", "tmpfs", NULL };

int check_absolute(const char *key, const json_t *value, struct cloche_error *err)
{
    (void)key;
    auto_pool struct pool pool = { 0 };
    const char *path = pool_text(&pool, value);
    if (!path)
        return error_oom(err);
    return *path == '/' ? 0
                        : error_say(err, -EINVAL, "'%s' is not absolute; start it with /", path);
}

static int check_target(const char *key, const json_t *value, struct cloche_error *err)
{
    int r = check_absolute(key, value, err);
    auto_pool struct pool pool = { 0 };
    const char *path = pool_text(&pool, value);
    if (r < 0 || !path)
        return r < 0 ? r : error_oom(err);
    char normal[MAX_PATH_BYTES + 1];
    if (path_normalize(path, normal, sizeof(normal)) < 0)
        return error_say(err, -EINVAL, "'%s' holds '..'; give the path plainly", path);
    if (text_equal(normal, "/") || path_below(normal, "/proc") || path_below(normal, "/sys") ||
        path_below(normal, "/dev"))
        return error_say(err, -EINVAL,
                         "cannot mount at '%s'; choose a path other than /, /dev, /proc and /sys",
                         path);
    return 0;
}

static int check_subpath(const char *key, const json_t *value, struct cloche_error *err)
{
    (void)key;
    const char *path = json_string_value(value);
    if (*path == '/' || text_has_word(path, "/", ".."))
        return error_say(err, -EINVAL, "'%s' leaves the volume; give a path inside it", path);
    return 0;
}

const struct field mount_fields[] = {
    { "type", "What is mounted.", FIELD_TEXT, .required = true, .choices = type_names },
    { "source", "A folder or file of the host, or the name of a volume.", FIELD_NAME, .min = 1,
      .max = MAX_PATH_BYTES },
    { "target", "Where it appears in the sandbox.", FIELD_NAME, .required = true,
      .max = MAX_PATH_BYTES, .check = check_target },
    { "read_only", "Refuse writes.", .type = FIELD_FLAG },
    { "no_exec", "Refuse to execute its files.", .type = FIELD_FLAG },
    { "subpath", "Show only this part of a volume. A missing one is made, as a folder.", FIELD_TEXT,
      .min = 1, .max = 1024, .check = check_subpath },
    { "ephemeral", "Remove the volume with the sandbox, unless another has it.",
      .type = FIELD_FLAG },
    { "create", "Make the folder of a writable bind if it is missing.", .type = FIELD_FLAG },
    { "size_bytes", "The size of a tmpfs. Default: half the memory.", FIELD_SIZE, .min = 4 * KIB,
      .max = 65536 * GIB },
    { "mode", "The mode of a tmpfs. Default: 01777.", FIELD_INTEGER, .max = 01777 },
    { 0 },
};

static enum mount_type type_of(const json_t *mount)
{
    return (enum mount_type)text_index(type_names, get_text(mount, "type"));
}

int check_mount(const char *key, const json_t *mount, struct cloche_error *err)
{
    enum mount_type type = type_of(mount);
    const json_t *source = get_member(mount, "source");
    if (!source != (type == MOUNT_TMPFS))
        return error_say(err, -EINVAL, source ? "a tmpfs has no source" : "source: is required");
    if (type != MOUNT_VOLUME && get_member(mount, "subpath"))
        return error_say(err, -EINVAL, "subpath is for volumes; put it in the source instead");
    if (type != MOUNT_VOLUME && get_flag(mount, "ephemeral"))
        return error_say(err, -EINVAL, "ephemeral is for volumes");
    if (get_flag(mount, "create") && (type != MOUNT_BIND || get_flag(mount, "read_only")))
        return error_say(err, -EINVAL, "create is for writable binds");
    if (type != MOUNT_TMPFS && (get_member(mount, "size_bytes") || get_member(mount, "mode")))
        return error_say(err, -EINVAL, "only a tmpfs has a size and a mode");
    if (type != MOUNT_VOLUME)
        return 0;
    if (!json_is_string(source) || json_string_length(source) > MAX_NAME_BYTES)
        return error_say(err, -EINVAL, "a volume's name has up to %d ASCII characters",
                         MAX_NAME_BYTES);
    return check_name(key, source, err);
}

const char *mount_volume_name(const json_t *mount)
{
    return type_of(mount) == MOUNT_VOLUME ? get_text(mount, "source") : NULL;
}

static int by_target(const void *a, const void *b)
{
    return strcmp(((const struct spec_mount *)a)->target, ((const struct spec_mount *)b)->target);
}

size_t mounts_read(const json_t *mounts, struct pool *pool, struct spec_mount out[MAX_MOUNTS])
{
    size_t count = LESSER(json_array_size(mounts), MAX_MOUNTS);
    for (size_t i = 0; i < count; i++) {
        const json_t *mount = json_array_get(mounts, i);
        const char *target = pool_text(pool, get_member(mount, "target"));
        char normal[MAX_PATH_BYTES + 1];
        if (!target || path_normalize(target, normal, sizeof(normal)) < 0) {
            pool->failed = true;
            return 0;
        }
        out[i] = (struct spec_mount){
            .type = type_of(mount),
            .source = pool_text(pool, get_member(mount, "source")),
            .subpath = get_text(mount, "subpath"),
            .target = pool_take(pool, strdup(normal)),
            .read_only = get_flag(mount, "read_only"),
            .no_exec = get_flag(mount, "no_exec"),
            .size_bytes = (uint64_t)get_integer(mount, "size_bytes", 0),
            .mode = (unsigned)get_integer(mount, "mode", 01777),
        };
    }
    if (!pool->failed)
        qsort(out, count, sizeof(*out), by_target);
    return count;
}
