/* From a request's volumes to mounts. A claim is a volume, and a host path a bind. */
#include "base/path.h"
#include "model/spec.h"
#include "server/opensandbox/internal.h"

static const struct field host_fields[] = {
    { "path", .type = FIELD_TEXT, .required = true, .min = 1, .max = MAX_PATH_BYTES },
    { 0 },
};

static const struct field claim_fields[] = {
    { "claimName", .type = FIELD_TEXT, .required = true, .min = 1, .max = MAX_NAME_BYTES,
      .check = check_name },
    { "createIfNotExists", .type = FIELD_FLAG },
    { "deleteOnSandboxTermination", .type = FIELD_FLAG },
    /* These mean something only to Kubernetes. */
    { "storageClass", .type = FIELD_ANY, .max = KIB },
    { "storage", .type = FIELD_ANY, .max = KIB },
    { "accessModes", .type = FIELD_ANY, .max = KIB },
    { 0 },
};

static const struct field volume_fields[] = {
    { "name", .type = FIELD_TEXT, .required = true, .min = 1, .max = MAX_PATH_BYTES },
    { "mountPath", .type = FIELD_TEXT, .required = true, .min = 1, .max = MAX_PATH_BYTES },
    { "readOnly", .type = FIELD_FLAG },
    { "subPath", .type = FIELD_TEXT, .max = KIB },
    { "host", .type = FIELD_OBJECT, .fields = host_fields },
    { "pvc", .type = FIELD_OBJECT, .fields = claim_fields },
    { "ossfs", .type = FIELD_ANY, .max = 64 * KIB },
    { 0 },
};

#define refuse(err, code, ...) error_typed(err, -EINVAL, "VOLUME::" code, __VA_ARGS__)

static bool is_dns_label(const char *name)
{
    size_t length = strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789-");
    return !name[length] && length <= 63 && *name != '-' && name[length - 1] != '-';
}

static int check_volume(const json_t *volumes, size_t at, struct cloche_error *err)
{
    const json_t *volume = json_array_get(volumes, at);
    if (schema_check(volume_fields, volume, err) < 0)
        return negative(err->code);
    const char *name = get_text(volume, "name");
    const char *sub_path = get_text(volume, "subPath");
    if (!is_dns_label(name))
        return refuse(err, "INVALID_NAME", "the name '%.64s' is not a DNS label", name);
    for (size_t i = 0; i < at; i++)
        if (text_equal(get_text(json_array_get(volumes, i), "name"), name))
            return refuse(err, "DUPLICATE_NAME", "two are called '%s'", name);
    if (*get_text(volume, "mountPath") != '/')
        return refuse(err, "INVALID_MOUNT_PATH", "the mountPath of '%s' is not absolute", name);
    if (sub_path && (*sub_path == '/' || text_has_word(sub_path, "/", "..")))
        return refuse(err, "INVALID_SUB_PATH", "the subPath of '%s' leaves the volume", name);
    if (get_member(volume, "ossfs"))
        return refuse(err, "UNSUPPORTED_BACKEND", "ossfs is not supported; use pvc or host");
    if (!get_member(volume, "host") == !get_member(volume, "pvc"))
        return refuse(err, "INVALID_BACKEND", "give '%s' either pvc or host", name);
    return 0;
}

static int set_bind(const char *path, const char *sub_path, json_t *mount, struct cloche_error *err)
{
    char joined[PATH_MAX];
    char normal[PATH_MAX];
    if (*path != '/' || text_format(joined, sizeof(joined), "%s/%s", path, sub_path) < 0 ||
        path_normalize(joined, normal, sizeof(normal)) < 0)
        return refuse(err, "INVALID_HOST_PATH", "give an absolute host path without '..'");
    int r = set_text(mount, "type", "bind") | set_text(mount, "source", normal) |
            set_member(mount, "create", json_boolean(!get_flag(mount, "read_only")));
    return r < 0 ? error_oom(err) : 0;
}

/* Only a volume that this request makes is ever removed. */
static int set_claim(struct parley *self, const json_t *claim, const char *sub_path, json_t *mount,
                     struct cloche_error *err)
{
    const char *name = get_text(claim, "claimName");
    bool must_exist = json_is_false(get_member(claim, "createIfNotExists"));
    bool ephemeral = get_flag(claim, "deleteOnSandboxTermination");
    bool missing = (must_exist || ephemeral) &&
                   !parley_ask(self, "volume.get", json_pack("{s:s}", "name", name), err);
    if (missing && !error_is(err, "volume_not_found"))
        return negative(err->code);
    if (missing && must_exist)
        return refuse(err, "PVC_NOT_FOUND",
                      "there is no volume '%s', and createIfNotExists is false", name);
    int r = set_text(mount, "type", "volume") | set_text(mount, "source", name) |
            (*sub_path ? set_text(mount, "subpath", sub_path) : 0) |
            (missing ? set_member(mount, "ephemeral", json_true()) : 0);
    return r < 0 ? error_oom(err) : 0;
}

static int add_mount(struct parley *self, const json_t *volume, json_t *spec,
                     struct cloche_error *err)
{
    const char *path = get_text(get_member(volume, "host"), "path");
    const char *sub_path = get_text(volume, "subPath") ? get_text(volume, "subPath") : "";
    json_t *mount = json_pack("{s:O,s:b}", "target", get_member(volume, "mountPath"), "read_only",
                              get_flag(volume, "readOnly"));
    if (add_item(member_or_new(spec, "mounts", json_array), mount) < 0)
        return error_oom(err);
    return path ? set_bind(path, sub_path, mount, err)
                : set_claim(self, get_member(volume, "pvc"), sub_path, mount, err);
}

int volumes_translate(struct parley *self, json_t *spec, struct cloche_error *err)
{
    const json_t *volumes = get_member(self->body, "volumes");
    for (size_t i = 0; i < json_array_size(volumes); i++)
        if (check_volume(volumes, i, err) < 0 ||
            add_mount(self, json_array_get(volumes, i), spec, err) < 0)
            return error_wrap(err, err->code, "volumes");
    return 0;
}
