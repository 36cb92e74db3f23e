/* A file's entry, as E2B has it. Its values come from a sandbox. */
#include "base/path.h"
#include "server/e2b/internal.h"

static json_t *metadata_of(const json_t *entry)
{
    json_t *metadata = json_object();
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach(get_member(entry, "xattrs"), name, value)
        if (text_after(name, METADATA_PREFIX))
            json_object_set(metadata, name + strlen(METADATA_PREFIX), value);
    return metadata;
}

/* A symlink has the type and the mode of what it leads to. */
json_t *entry_describe_as(const json_t *entry, const char *path)
{
    const char *own_type = get_text(entry, "type");
    bool is_link = text_equal(own_type, "symlink");
    const json_t *end = is_link ? get_member(entry, "resolved") : entry;
    const char *type = text_equal(get_text(end, "type"), "file")        ? "FILE_TYPE_FILE"
                       : text_equal(get_text(end, "type"), "directory") ? "FILE_TYPE_DIRECTORY"
                                                                        : NULL;
    char permissions[] = "-rwxrwxrwx";
    *permissions = is_link ? 'L' : text_equal(own_type, "directory") ? 'd' : '-';
    for (unsigned bit = 0; bit < 9; bit++)
        if (!((uint64_t)get_integer(entry, "mode", 0) >> bit & 1))
            permissions[9 - bit] = '-';
    char size[24];
    snprintf(size, sizeof(size), "%lld", (long long)get_integer(entry, "size_bytes", 0));
    return json_pack("{s:s,s:s,s:s*,s:s,s:i,s:s,s:O,s:O,s:O,s:s*,s:b,s:o}", "name",
                     path[1] ? path_last(path) : path, "path", path, "type", type, "size", size,
                     "mode", (int)((uint64_t)get_integer(end, "mode", 0) & 0777), "permissions",
                     permissions, "owner", get_member(entry, "owner"), "group",
                     get_member(entry, "group"), "modifiedTime", get_member(entry, "modified_at"),
                     "symlinkTarget",
                     !is_link ? NULL
                     : end    ? get_text(end, "path")
                              : path,
                     "isSymlink", is_link, "metadata", metadata_of(entry));
}

json_t *entry_fetch(struct parley *self, const char *path, struct cloche_error *err)
{
    auto_json json_t *args = file_arguments(self, NULL, path, json_pack("{s:b}", "details", true));
    auto_json json_t *entry = NULL;
    int r = args ? ops_call(&self->visit->call, "file.stat", args, &entry, err) : error_oom(err);
    if (r == -ENOTDIR)
        error_set(err, -ENOENT, "'%s'", path);
    json_t *described = r < 0 ? NULL : entry_describe_as(entry, path);
    if (r == 0 && !described)
        error_oom(err);
    return described;
}
