/* The mock's files: the filer's steps, on JSON. A node has type, mode, owner, group, modified_ms,
 * and its content, its target, or its children by name. Nobody is ever denied anything. */
#include <stdio.h>

#include "base/clock.h"
#include "base/path.h"
#include "base/text.h"
#include "filer/filer.h"
#include "provider/entry.h"
#include "provider/file_call.h"
#include "provider/mock/mock.h"

enum { USUAL_ID = 1000 };

struct tree {
    struct filer filer;
    struct sink sink;
    json_t *root;
    const json_t *args;
    struct pool pool;
    struct buffer draft;
    json_t *items;       /* that have been given */
    struct buffer bytes; /* that have been, since the last of those */
};

static struct tree *self_of(struct filer *filer)
{
    return CONTAINER_OF(filer, struct tree, filer);
}

/* A key must be UTF-8, and a name need not be. */
struct key {
    char text[3 * NAME_MAX + 1];
};

static struct key key_of(const char *name)
{
    struct key key = { "" };
    size_t used = 0;
    for (; *name && *name != '/' && used + 3 < sizeof(key.text); name++)
        used += (size_t)snprintf(key.text + used, 4,
                                 *name == '%' || (uint8_t)*name > 127 ? "%%%02x" : "%c",
                                 (uint8_t)*name);
    return key;
}

static void add_name(const char *key, struct buffer *out)
{
    for (; *key; key += *key == '%' ? 3 : 1)
        put_u8(out, *key == '%' ? (uint8_t)strtoul((char[]){ key[1], key[2], 0 }, NULL, 16)
                                : (uint8_t)*key);
}

/* The node of as much of path as leads through folders, or NULL. */
static json_t *descend(const struct tree *self, const char *path, size_t end, size_t *length)
{
    json_t *node = self->root;
    for (*length = path[1] ? 0 : 1; *length < end && get_member(node, "children");
         *length += 1 + strcspn(path + *length + 1, "/"))
        node = json_object_get(get_member(node, "children"), key_of(path + *length + 1).text);
    return node;
}

static json_t *node_at(const struct tree *self, const char *path)
{
    return descend(self, path, strlen(path), &(size_t){ 0 });
}

static json_t *siblings_of(const struct tree *self, const char *path)
{
    return get_member(descend(self, path, (size_t)(path_last(path) - path) - 1, &(size_t){ 0 }),
                      "children");
}

static uint32_t id_of(const char *name)
{
    uint64_t id = text_equal(name, "root") ? 0 : USUAL_ID;
    BEST_EFFORT(text_to_u64(name, UINT32_MAX, &id));
    return (uint32_t)id;
}

static struct file_entry describe(struct tree *self, const json_t *node, const char *path)
{
    const char *target = pool_text(&self->pool, get_member(node, "target"));
    uint32_t mode = (uint32_t)get_integer(node, "mode", 0);
    return (struct file_entry){ path,
                                target ? target : "",
                                get_text(node, "owner"),
                                get_text(node, "group"),
                                (enum file_type)get_integer(node, "type", 0),
                                .mode = mode,
                                .uid = id_of(get_text(node, "owner")),
                                .gid = id_of(get_text(node, "group")),
                                .read_only = !(mode & 0222),
                                .size = target ? strlen(target)
                                               : (uint64_t)get_integer(node, "size", 0),
                                .modified_ms = get_integer(node, "modified_ms", 0) };
}

static int reach(struct filer *filer, const char *path, size_t *length, struct file_entry *out,
                 struct cloche_error *err)
{
    (void)err;
    const json_t *node = descend(self_of(filer), path, strlen(path), length);
    if (node)
        *out = describe(self_of(filer), node, path);
    return node ? 0 : -ENOENT;
}

// NOLINTBEGIN(misc-no-recursion): no tree is deeper than MAX_WALK_DEPTH
static int list_below(struct tree *self, const json_t *node, struct buffer *path, uint64_t depth,
                      struct sink *sink, struct cloche_error *err)
{
    size_t size = path->size;
    const char *key = NULL;
    json_t *child = NULL;
    int r = 0;
    json_object_foreach(depth ? get_member(node, "children") : NULL, key, child) {
        path->size = size;
        buffer_add_text(path, size ? "/" : "");
        add_name(key, path);
        struct file_entry entry = describe(self, child, buffer_text(path));
        r = entry.path ? sink->entry(sink, &entry, err) : error_oom(err);
        if (r < 0 || (r = list_below(self, child, path, depth - 1, sink, err)) < 0)
            break;
    }
    return r;
}

static void change_node(json_t *node, int mode, const char *owner, bool recursive)
{
    const char *group = strchr(owner, ':');
    size_t length = strcspn(owner, ":");
    if (mode >= 0 && !get_member(node, "target"))
        set_integer(node, "mode", mode);
    if (length > 0)
        set_member(node, "owner", json_stringn(owner, length));
    if (group && group[1])
        set_text(node, "group", group + 1);
    const char *key = NULL;
    json_t *child = NULL;
    json_object_foreach(recursive ? get_member(node, "children") : NULL, key, child)
        change_node(child, mode, owner, true);
}

static size_t height_of(const json_t *node)
{
    size_t height = 0;
    const char *key = NULL;
    json_t *child = NULL;
    json_object_foreach(get_member(node, "children"), key, child) {
        size_t below = 1 + height_of(child);
        height = GREATER(height, below);
    }
    return height;
}
// NOLINTEND(misc-no-recursion)

static int list(struct filer *filer, const char *path, uint64_t depth, struct sink *sink,
                struct cloche_error *err)
{
    auto_buffer struct buffer below = { 0 };
    return list_below(self_of(filer), node_at(self_of(filer), path), &below, depth, sink, err);
}

static int read_file(struct filer *filer, const char *path, uint64_t offset, uint64_t length,
                     struct sink *sink, struct cloche_error *err)
{
    auto_buffer struct buffer bytes = { 0 };
    if (bytes_from_json(get_member(node_at(self_of(filer), path), "content"), &bytes) < 0)
        return error_oom(err);
    return offset < bytes.size
               ? sink->data(sink, bytes.data + offset, LESSER(length, bytes.size - offset), err)
               : 0;
}

static json_t *new_node(enum file_type type, uint32_t mode, int64_t modified_ms)
{
    return json_pack("{s:i,s:i,s:s,s:s,s:I,s:o*}", "type", type, "mode", (int)mode, "owner", "root",
                     "group", "root", "modified_ms",
                     (json_int_t)(modified_ms ? modified_ms : clock_wall_ms()), "children",
                     type == TYPE_DIRECTORY ? json_object() : NULL);
}

static int place(struct tree *self, const char *path, json_t *node, struct cloche_error *err)
{
    size_t depth = height_of(node);
    for (const char *rest = path; *rest; rest++)
        depth += *rest == '/';
    if (depth > MAX_WALK_DEPTH)
        return error_set(err, -ENAMETOOLONG, "'%s'", path);
    return json_object_set(siblings_of(self, path), key_of(path_last(path)).text, node) < 0
               ? error_oom(err)
               : 0;
}

static int put(struct filer *filer, const char *path, struct span data,
               const struct file_ending *ending, struct cloche_error *err)
{
    struct tree *self = self_of(filer);
    buffer_add(&self->draft, data.data, data.size);
    if (!ending)
        return 0;
    if (ending->source)
        BEST_EFFORT(
            bytes_from_json(get_member(node_at(self, ending->source), "content"), &self->draft));
    auto_json json_t *node = new_node(TYPE_FILE, ending->mode, ending->modified_ms);
    if (self->draft.failed || set_integer(node, "size", (int64_t)self->draft.size) < 0 ||
        set_member(node, "content", bytes_to_json(self->draft.data, self->draft.size)) < 0)
        return error_oom(err);
    self->draft.size = 0;
    if (ending->takes_over)
        copy_members(node, node_at(self, path), (const char *const[]){ "owner", "group", NULL });
    else
        change_node(node, -1, ending->owner, false);
    return place(self, path, node, err);
}

static int make(struct filer *filer, const struct file_entry *entry, struct cloche_error *err)
{
    bool link = entry->type == TYPE_SYMLINK;
    auto_json json_t *node = new_node(entry->type, link ? 0777 : entry->mode, 0);
    if (link && set_member(node, "target", text_to_json(entry->target)) < 0)
        return error_oom(err);
    change_node(node, -1, entry->owner, false);
    return place(self_of(filer), entry->path, node, err);
}

static int remove_node(struct filer *filer, const char *path, struct cloche_error *err)
{
    (void)err;
    json_object_del(siblings_of(self_of(filer), path), key_of(path_last(path)).text);
    return 0;
}

static int rename_node(struct filer *filer, const char *from, const char *to,
                       struct cloche_error *err)
{
    int r = place(self_of(filer), to, node_at(self_of(filer), from), err);
    return r < 0 ? r : remove_node(filer, from, err);
}

static int change(struct filer *filer, const char *path, int mode, const char *owner,
                  bool recursive, struct cloche_error *err)
{
    (void)err;
    change_node(node_at(self_of(filer), path), mode, owner, recursive);
    return 0;
}

static int pour_content(const json_t *holder, struct sink *sink, struct cloche_error *err)
{
    auto_buffer struct buffer bytes = { 0 };
    if (get_member(holder, "content") && bytes_from_json(get_member(holder, "content"), &bytes) < 0)
        return error_oom(err);
    return bytes.size ? sink->data(sink, bytes.data, bytes.size, err) : 0;
}

static int receive(struct filer *filer, struct sink *sink, struct cloche_error *err)
{
    struct tree *self = self_of(filer);
    const json_t *items = get_member(self->args, "items");
    int r = pour_content(self->args, sink, err);
    for (size_t i = 0; r == 0 && i < json_array_size(items); i++) {
        struct file_entry entry;
        if (entry_from_json(json_array_get(items, i), &self->pool, &entry) < 0)
            return error_say(err, -EINVAL, "an entry of the tree cannot be read");
        r = sink->entry(sink, &entry, err);
        r = r < 0 ? r : pour_content(json_array_get(items, i), sink, err);
    }
    return r;
}

/* Gives holder the bytes that have come since the last entry. */
static int seal(struct tree *self, json_t *holder, struct cloche_error *err)
{
    size_t size = self->bytes.size;
    self->bytes.size = 0;
    return self->bytes.failed || (size && set_member(holder, "content",
                                                     bytes_to_json(self->bytes.data, size)) < 0)
               ? error_oom(err)
               : 0;
}

static json_t *last_item(const struct tree *self)
{
    return json_array_get(self->items, json_array_size(self->items) - 1);
}

static int take_entry(struct sink *sink, const struct file_entry *entry, struct cloche_error *err)
{
    struct tree *self = CONTAINER_OF(sink, struct tree, sink);
    return seal(self, last_item(self), err) < 0 || add_item(self->items, entry_to_json(entry)) < 0
               ? error_oom(err)
               : 0;
}

static int take_data(struct sink *sink, const uint8_t *data, size_t size, struct cloche_error *err)
{
    (void)err;
    buffer_add(&CONTAINER_OF(sink, struct tree, sink)->bytes, data, size);
    return 0;
}

static void tree_clear(struct tree *self)
{
    pool_clear(&self->pool);
    buffer_clear(&self->draft);
    buffer_clear(&self->bytes);
    json_decref(self->items);
}

int mock_use_files(struct ledger *ledger, const char *operation, const json_t *args, json_t **out,
                   struct cloche_error *err)
{
    static const struct filer_steps steps = { reach,       list,        read_file, put,    make,
                                              remove_node, rename_node, change,    receive };
    if (get_flag(get_member(ledger->json, "own"), "deleted"))
        return error_typed(err, -EHOSTDOWN, "missing", "the machine is missing");
    if (ledger_open_annex(ledger, err) < 0)
        return negative(err->code);
    if (!get_member(ledger->annex, "root"))
        set_member(ledger->annex, "root", new_node(TYPE_DIRECTORY, 0755, 0));
    struct file_request request;
    AUTO(tree_clear)
    struct tree self = { .sink = { take_entry, take_data },
                         .root = get_member(ledger->annex, "root"),
                         .args = args,
                         .items = json_array() };
    self.filer = (struct filer){ &steps, &request, "/", &self.sink };
    enum file_verb verb = 0;
    if (file_verb_find(text_after(operation, "file."), &verb, err) < 0)
        return negative(err->code);
    file_request_from_json(verb, args, &self.pool, &request);
    if (self.pool.failed || !self.root)
        return error_oom(err);
    ledger->annex_changed |= !file_verb_only_reads(verb);
    if (filer_serve(&self.filer, err) < 0) {
        file_error_explain(err);
        return negative(err->code);
    }
    auto_json json_t *result = verb == FILE_STAT
                                   ? json_incref(last_item(&self))
                                   : file_result_to_json(verb, args, &self.filer.totals);
    if (seal(&self, verb == FILE_PACK ? last_item(&self) : result, err) < 0 ||
        (verb != FILE_STAT && json_object_set(result, "items", self.items) < 0))
        return error_oom(err);
    if (out)
        *out = take_ptr(&result);
    return 0;
}
