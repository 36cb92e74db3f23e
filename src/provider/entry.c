/* A file's entry as JSON. Its values come from a sandbox. */
#include "provider/entry.h"

#include "base/path.h"
#include "base/text.h"
#include "model/units.h"

const char *const file_type_names[] = { "file", "directory", "symlink", "other", NULL };

static const char *const change_names[CHANGE_COUNT] = {
    NULL, "ready", "create", "write", "remove", "rename", "attributes", "overflow"
};

static int set_name(json_t *json, const char *key, const char *name)
{
    return set_bytes(json, key, name ? name : "", name ? strlen(name) : 0);
}

static int add_details(json_t *json, const struct file_entry *entry)
{
    json_t *xattrs = member_or_new(json, "xattrs", json_object);
    const char *name = NULL;
    const char *value = NULL;
    /* jansson refuses what is not text. */
    for (struct span list = entry->xattrs; xattr_next(&list, &name, &value);)
        set_text(xattrs, name, value);
    if (!*entry->resolved)
        return xattrs ? 0 : -ENOMEM;
    json_t *resolved = member_or_new(json, "resolved", json_object);
    return set_name(resolved, "path", entry->resolved) |
           set_text(resolved, "type", file_type_names[entry->resolved_type]) |
           set_integer(resolved, "mode", entry->resolved_mode);
}

json_t *entry_to_json(const struct file_entry *entry)
{
    auto_json json_t *json = json_pack("{s:s*}", "event", change_names[entry->change]);
    int r = set_name(json, "name", path_last(entry->path));
    r |= set_name(json, "path", entry->path);
    r |= set_text(json, "type", file_type_names[entry->type]);
    if (entry->change == CHANGE_NONE) {
        r |= set_integer(json, "size_bytes", (int64_t)entry->size);
        r |= set_integer(json, "mode", entry->mode);
        r |= set_member(json, "read_only", json_boolean(entry->read_only));
        r |= set_name(json, "owner", entry->owner);
        r |= set_name(json, "group", entry->group);
        r |= set_integer(json, "uid", entry->uid);
        r |= set_integer(json, "gid", entry->gid);
        r |= set_member(json, "modified_at", time_to_json(GREATER(entry->modified_ms, 1)));
        r |= set_member(json, "created_at", time_to_json(entry->created_ms));
    }
    if (entry->type == TYPE_SYMLINK)
        r |= set_name(json, "target", entry->target);
    if (entry->detailed)
        r |= add_details(json, entry);
    return r < 0 ? NULL : take_ptr(&json);
}

static const char *get_name(const json_t *json, const char *key, struct pool *pool)
{
    struct buffer name = { 0 };
    if (get_bytes(json, key, &name) < 0)
        name.size = 0;
    if (!buffer_text(&name))
        buffer_clear(&name);
    return pool_take(pool, name.data);
}

int entry_from_json(const json_t *json, struct pool *pool, struct file_entry *out)
{
    int type = text_index(file_type_names, get_text(json, "type"));
    *out = (struct file_entry){ .path = get_name(json, "path", pool),
                                .target = get_name(json, "target", pool),
                                .type = type < 0 ? TYPE_OTHER : (enum file_type)type,
                                .mode = get_integer(json, "mode", 0644) & 07777 };
    const char *modified = get_text(json, "modified_at");
    return pool->failed ? -ENOMEM : modified ? time_parse(modified, &out->modified_ms) : 0;
}
