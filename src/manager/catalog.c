/* The names of snapshots, and of the images that were pulled or imported by name, in a fleet.
 *
 * A note is the truth about each. It is the entry, with the node that made it, a parcel if it can
 * travel, and its details. That node also has it on its shelf, and any other that has fetched it
 * has it among its images, in a realm that is nobody's. Both are dropped once the note no longer
 * leads to them. An entry that has no node is that node's own, as an image that a create has pulled
 * is. */
#include "base/text.h"
#include "manager/member.h"
#include "manager/templates.h"

#define COPIES REALM_MARK "fleet"
#define KIND_BUILDER "builder"
#define HOLDING_MS (30 * INT64_C(86400000))

static struct qualified kind_of(struct shelf shelf)
{
    return qualify(shelf.realm, shelf.folder);
}

static int lock_name(const struct call *call, struct shelf shelf, const char *name,
                     struct shared_lock *lock, struct cloche_error *err)
{
    struct qualified kind = kind_of(shelf);
    return shared_lock_take(
        call, hmac_sha256_hex(sha256_hex(kind.text, strlen(kind.text)).text, name).text, lock, err);
}

/* *out stays NULL if there is none. */
static int read_note(struct manager *manager, struct shelf shelf, const char *name, json_t **out,
                     struct cloche_error *err)
{
    bool shared = manager->fleet && !text_equal(shelf.folder, HOME_STEPS);
    int r = shared ? note_read(manager, kind_of(shelf).text, name, out, err) : 0;
    return r == -ENOENT ? 0 : r;
}

static int write_note(struct manager *manager, struct shelf shelf, const char *name,
                      const json_t *value, struct cloche_error *err)
{
    return note_write(manager, (struct note){ kind_of(shelf).text, name, value }, err);
}

int entry_read(struct manager *manager, struct shelf shelf, const char *name, json_t **out,
               struct cloche_error *err)
{
    auto_json json_t *entry = NULL;
    if (read_note(manager, shelf, name, &entry, err) < 0)
        return negative(err->code);
    bool noted = entry;
    if (!noted && shelf_read(shelf, name, &entry, err) < 0)
        return negative(err->code);
    if (!noted && get_member(entry, "node"))
        return shelf_say_missing(shelf.folder, name, err);
    json_object_del(entry, "details");
    *out = take_ptr(&entry);
    return 0;
}

int entries_merge(struct manager *manager, struct shelf shelf, json_t *entries,
                  struct cloche_error *err)
{
    auto_json json_t *notes = NULL;
    auto_json json_t *names = json_object();
    if (!manager->fleet || notes_read(manager, kind_of(shelf).text, &notes, err) < 0)
        return manager->fleet ? negative(err->code) : 0;
    int r = 0;
    size_t i = 0;
    json_t *note = NULL;
    json_array_foreach(notes, i, note) {
        json_object_del(note, "details");
        r |= set_member(names, get_text(note, "name"), json_true());
    }
    for (i = json_array_size(entries); i-- > 0;) {
        const json_t *entry = json_array_get(entries, i);
        if (realm_equal(get_text(entry, "owner"), shelf.realm) &&
            (get_member(entry, "node") || get_member(names, get_text(entry, "name"))))
            json_array_remove(entries, i);
    }
    return r < 0 || json_array_extend(entries, notes) < 0 ||
                   json_sort(entries, shelf_by_last_use) < 0
               ? error_oom(err)
               : 0;
}

/* *out stays NULL for a stack that cannot travel. */
static int send_if_able(const struct work *work, const char *id, json_t **out,
                        struct cloche_error *err)
{
    const struct manager *manager = work->call->manager;
    auto_json json_t *image = NULL;
    if (lease_want(&work->lease, id, err) < 0 ||
        image_of_id(manager->site.home, manager->home_fd, id, &image, err) < 0)
        return negative(err->code);
    return stack_can_travel(manager, image) ? parcel_send(work, image, out, err) : 0;
}

/* With the name's lock. */
static int note_entry(struct manager *manager, struct shelf shelf, const json_t *entry,
                      struct cloche_error *err)
{
    auto_json json_t *note = json_copy((json_t *)entry);
    auto_json json_t *details = json_pack("{s:O}", "id", get_member(entry, "id"));
    if (!details || json_object_set(note, "details", details) < 0 ||
        json_object_set(note, "last_used_at", get_member(entry, "created_at")) < 0)
        return error_oom(err);
    int r = entry_describe_stack(manager, details, err);
    return r < 0 ? r : write_note(manager, shelf, get_text(entry, "name"), note, err);
}

/* If the store goes away, it is not known whether the note leads to the old stack or to the new.
 * So the old one is kept as a copy, for as long as the note is of it. */
static int keep_old(const struct work *work, struct shelf shelf, const json_t *old,
                    struct cloche_error *err)
{
    if (!text_equal(get_text(old, "node"), manager_node(work->call->manager)) ||
        get_member(old, PARCEL))
        return 0;
    auto_json json_t *copy =
        json_pack("{s:O,s:O,s:s,s:b,s:{s:s,s:s?,s:O}}", "name", get_member(old, "id"), "id",
                  get_member(old, "id"), "owner", COPIES, "keep", true, "copy_of", "shelf",
                  shelf.folder, "owner", shelf.realm, "name", get_member(old, "name"));
    return copy ? shelf_add(&work->lease, (struct shelf){ shelf.home_fd, HOME_IMAGES, COPIES },
                            copy, true, err)
                : error_oom(err);
}

int entry_publish(const struct work *work, const char *folder, const char *name, json_t *made,
                  json_t *extra, bool replace, json_t *warnings, struct cloche_error *err)
{
    struct manager *manager = work->call->manager;
    if (!manager->fleet)
        return entry_add(work, folder, name, made, extra, replace, err);
    struct shelf shelf = shelf_of(work->call, folder);
    auto_json json_t *members = extra;
    auto_json json_t *parcel = NULL;
    auto_json json_t *old = NULL;
    auto_shared_lock struct shared_lock lock = NO_SHARED_LOCK;
    if (send_if_able(work, get_text(made, "id"), &parcel, err) < 0)
        add_item(warnings, json_sprintf("for now, only the node '%s' has it: %s",
                                        manager_node(manager), err->message));
    int r = set_text(members, "node", manager_node(manager)) < 0 ||
                    (parcel && json_object_set(members, PARCEL, parcel) < 0)
                ? error_oom(err)
                : lock_name(work->call, shelf, name, &lock, err);
    if (r == 0 && (r = read_note(manager, shelf, name, &old, err)) == 0 && old && !replace)
        r = shelf_refuse(name, err);
    if (r == 0)
        r = keep_old(work, shelf, old, err);
    if (r == 0 && (r = entry_add(work, folder, name, made, take_ptr(&members), true, err)) == 0)
        r = note_entry(manager, shelf, made, err);
    shared_lock_release(&lock);
    if (r != -ENOTCONN)
        parcel_drop(manager, r < 0 ? json_string_value(parcel) : get_text(old, PARCEL));
    return r;
}

int entry_withdraw(const struct call *call, struct shelf shelf, const char *name,
                   struct cloche_error *err)
{
    struct manager *manager = call->manager;
    struct cloche_error ignored;
    auto_json json_t *note = NULL;
    auto_shared_lock struct shared_lock lock = NO_SHARED_LOCK;
    if (manager->fleet && (lock_name(call, shelf, name, &lock, err) < 0 ||
                           read_note(manager, shelf, name, &note, err) < 0))
        return negative(err->code);
    if (!note)
        return shelf_remove(shelf, name, err);
    if (write_note(manager, shelf, name, NULL, err) < 0)
        return negative(err->code);
    BEST_EFFORT(shelf_remove(shelf, name, &ignored));
    shared_lock_release(&lock);
    parcel_drop(manager, get_text(note, PARCEL));
    return 0;
}

int entry_recall(struct manager *manager, const char *folder, json_t *entry,
                 struct cloche_error *err)
{
    struct shelf shelf = { manager->home_fd, folder, get_text(entry, "owner") };
    auto_json json_t *note = NULL;
    if (read_note(manager, shelf, get_text(entry, "name"), &note, err) < 0)
        return negative(err->code);
    if (!note)
        return shelf_say_missing(shelf.folder, get_text(entry, "name"), err);
    return json_object_update(entry, get_member(note, "details")) < 0 ? error_oom(err) : 0;
}

static struct qualified holders_of(const char *realm, const char *name)
{
    return qualify("holders", hmac_sha256_hex(realm ? realm : "", name).text);
}

/* It is only a hint, so one that is lost or outlives its copy does no harm. */
void entry_note_held(struct manager *manager, const json_t *entry, bool held)
{
    if (!manager->fleet)
        return;
    struct cloche_error ignored;
    auto_json json_t *node = held ? json_string(manager_node(manager)) : NULL;
    struct qualified kind = holders_of(get_text(entry, "owner"), get_text(entry, "name"));
    BEST_EFFORT(note_write(
        manager,
        (struct note){ kind.text, manager_node(manager), node, clock_wall_ms() + HOLDING_MS },
        &ignored));
}

static int use_stack(const struct work *work, const char *id, json_t **out,
                     struct cloche_error *err)
{
    const struct manager *manager = work->call->manager;
    int r = work->lease.fd >= 0 ? lease_want(&work->lease, id, err) : 0;
    return r < 0 ? r : image_of_id(manager->site.home, manager->home_fd, id, out, err);
}

/* The copy says whose it is, so that it can go with that. */
static int fetch_copy(const struct work *work, const char *folder, const json_t *entry,
                      json_t **out, struct cloche_error *err)
{
    struct call own = call_of_our_own(work->call);
    own.realm = COPIES;
    auto_work struct work fetching = { &own, NO_LEASE };
    auto_json json_t *image = NULL;
    if (parcel_fetch(&fetching, get_text(entry, PARCEL), &image, err) < 0)
        return negative(err->code);
    auto_json json_t *made = json_pack("{s:O}", "id", get_member(image, "id"));
    json_t *origin = json_pack("{s:{s:s,s:O?,s:O}}", "copy_of", "shelf", folder, "owner",
                               get_member(entry, "owner"), "name", get_member(entry, "name"));
    if (entry_add(&fetching, HOME_IMAGES, get_text(entry, PARCEL), made, origin, true, err) < 0)
        return negative(err->code);
    struct cloche_error ignored;
    entry_note_held(own.manager, made, true);
    BEST_EFFORT(storage_collect(&own, COLLECT_OVER_BUDGET, NULL, NULL, &ignored));
    return use_stack(work, get_text(image, "id"), out, err);
}

int entry_stack(const struct work *work, const char *folder, const json_t *entry, json_t **out,
                struct cloche_error *err)
{
    const char *parcel = get_text(entry, PARCEL);
    struct shelf copies = { work->call->manager->home_fd, HOME_IMAGES, COPIES };
    auto_json json_t *copy = NULL;
    if (parcel && shelf_read(copies, parcel, &copy, err) == 0)
        shelf_touch(copies, parcel);
    int r = use_stack(work, get_text(copy ? copy : entry, "id"), out, err);
    if (r != -ENOENT || !get_member(entry, "node"))
        return r;
    return parcel ? fetch_copy(work, folder, entry, out, err)
                  : error_say(err, -EBUSY,
                              "'%s' is not in the fleet's registry, and was left on the node '%s'",
                              get_text(entry, "name"), get_text(entry, "node"));
}

/* NULL if it names none. What is wrong with it is said by whoever goes on to use it. */
static json_t *find_entry(const struct call *call, const char *image)
{
    struct cloche_error ignored;
    const char *rest = NULL;
    json_t *entry = NULL;
    auto_json json_t *build = NULL;
    enum image_kind kind = image ? image_kind_of(image, &rest) : IMAGE_HOST;
    if (kind == IMAGE_SNAPSHOT)
        BEST_EFFORT(
            entry_read(call->manager, shelf_of(call, HOME_SNAPSHOTS), rest, &entry, &ignored));
    else if (kind == IMAGE_NAMED)
        BEST_EFFORT(image_find(call, image, &entry, &ignored));
    else if (kind == IMAGE_TEMPLATE && template_find_build(call, rest, &build, &ignored) == 0)
        entry = build_as_entry(call, build);
    return entry;
}

void entry_locate(const struct call *call, const char *image, struct node_name *out)
{
    auto_json json_t *entry = find_entry(call, image);
    *out = node_named(get_member(entry, PARCEL) ? NULL : get_text(entry, "node"));
}

static void add_holders(struct manager *manager, const char *realm, const char *name, json_t *nodes)
{
    struct cloche_error ignored;
    auto_json json_t *holders = NULL;
    if (notes_read(manager, holders_of(realm, name).text, &holders, &ignored) == 0)
        json_array_extend(nodes, holders);
}

void image_find_nodes(const struct call *call, const json_t *spec, json_t *preferred,
                      struct node_name *only)
{
    const char *image = get_text(spec, "image");
    const char *pull = get_text(spec, "pull");
    auto_json json_t *entry = text_equal(pull, "always") ? NULL : find_entry(call, image);
    struct reference reference;
    struct cloche_error ignored;
    bool named = image && image_kind_of(image, NULL) == IMAGE_NAMED &&
                 reference_parse(image, &reference, &ignored) == 0;
    if (get_text(entry, PARCEL)) {
        json_array_append(preferred, get_member(entry, "node"));
        add_holders(call->manager, COPIES, get_text(entry, PARCEL), preferred);
    } else if (get_text(entry, "node")) {
        *only = node_named(get_text(entry, "node"));
    } else if (entry && (!named || text_equal(pull, "never"))) {
        *only = call->manager->fleet->node;
    } else if (named) {
        add_holders(call->manager, call->realm, reference.name, preferred);
    }
}

int builder_locate(const struct call *call, struct node_name *out, struct cloche_error *err)
{
    struct manager *manager = call->manager;
    struct qualified key = qualify(call->realm, KIND_BUILDER);
    auto_json json_t *noted = NULL;
    auto_json json_t *node = NULL;
    auto_shared_lock struct shared_lock lock = NO_SHARED_LOCK;
    int r = shared_lock_take(call, sha256_hex(key.text, strlen(key.text)).text, &lock, err);
    if (r == 0 && (r = note_read(manager, KIND_BUILDER, key.text, &noted, err)) == 0)
        r = fleet_ask(manager, NODE_GET, json_incref(noted), &node, err);
    if (r < 0 && r != -ENOENT)
        return r;
    if (get_text(node, "url") && !text_has_word("lost stopped", " ", get_text(node, "state"))) {
        *out = node_named(get_text(node, "name"));
        return 0;
    }
    auto_json json_t *open = NULL;
    json_t *anywhere =
        json_pack("{s:i,s:[s]}", "memory_bytes", 0, "preferred", manager_node(manager));
    if (fleet_ask(manager, SEAT_RESERVE, anywhere, &open, err) < 0)
        return negative(err->code);
    const char *chosen = call->detour ? get_text(open, "node") : NULL;
    *out = chosen ? node_named(chosen) : manager->fleet->node;
    auto_json json_t *note = json_pack("{s:s}", "node", out->text);
    return note ? note_write(manager, (struct note){ KIND_BUILDER, key.text, note }, err)
                : error_oom(err);
}

/* Returns 1 if it is to go. */
static int tend_copy(struct manager *manager, const json_t *copy, struct cloche_error *err)
{
    const json_t *origin = get_member(copy, "copy_of");
    struct shelf shelf = { manager->home_fd, get_text(origin, "shelf"), get_text(origin, "owner") };
    auto_json json_t *note = NULL;
    if (text_equal(shelf.folder, HOME_STEPS)) {
        int r = template_find_build(&(struct call){ manager, NULL, -1, .realm = shelf.realm },
                                    get_text(origin, "name"), &note, err);
        return r == -ENOENT ? 1 : r;
    }
    int r = read_note(manager, shelf, get_text(origin, "name"), &note, err);
    const char *name = get_text(copy, "name");
    return r < 0 ? r
                 : !text_equal(get_text(note, PARCEL), name) &&
                       !text_equal(get_text(note, "id"), name);
}

static bool is_of(const json_t *note, const json_t *entry)
{
    return text_equal(get_text(note, "node"), get_text(entry, "node")) &&
           text_equal(get_text(note, "id"), get_text(entry, "id"));
}

/* Makes the entry and its note agree, with parcel if that is set. Returns 1 if it has gone. */
static int square_entry(const struct work *work, struct shelf shelf, const json_t *seen,
                        json_t *parcel, struct cloche_error *err)
{
    struct manager *manager = work->call->manager;
    const char *name = get_text(seen, "name");
    auto_json json_t *note = NULL;
    auto_json json_t *entry = NULL;
    auto_shared_lock struct shared_lock lock = NO_SHARED_LOCK;
    if (lock_name(work->call, shelf, name, &lock, err) < 0 ||
        read_note(manager, shelf, name, &note, err) < 0 || shelf_read(shelf, name, &entry, err) < 0)
        return err->code == -ENOENT ? 0 : negative(err->code);
    if (get_member(entry, "node") && !is_of(note, entry))
        return shelf_remove(shelf, name, err) < 0 ? negative(err->code) : 1;
    if (set_text(entry, "node", manager_node(manager)) < 0 ||
        (parcel && json_object_set(entry, PARCEL, parcel) < 0))
        return error_oom(err);
    if (!text_equal(get_text(entry, "id"), get_text(seen, "id")) || (note && !is_of(note, entry)))
        return 0;
    /* In this order, since an entry that has a node and no note would be dropped. */
    int r = note_entry(manager, shelf, entry, err);
    return r < 0 ? r : shelf_add(&work->lease, shelf, entry, true, err);
}

/* Most are as they should be, which takes no lock to see. */
static int tend_entry(struct manager *manager, struct shelf shelf, const json_t *entry,
                      bool pushing, struct cloche_error *err)
{
    const struct call call = { manager, NULL, -1, .realm = shelf.realm };
    auto_json json_t *note = NULL;
    if (read_note(manager, shelf, get_text(entry, "name"), &note, err) < 0)
        return negative(err->code);
    bool noted = is_of(note, entry);
    bool own = !get_member(entry, "node");
    if (noted ? get_member(note, PARCEL) || !pushing : own && note)
        return 0;
    auto_work struct work work = NO_WORK;
    auto_json json_t *parcel = NULL;
    if (work_open(&call, &work, err) < 0 ||
        (noted && send_if_able(&work, get_text(entry, "id"), &parcel, err) < 0))
        return negative(err->code);
    int r = noted && !parcel ? 0 : square_entry(&work, shelf, entry, parcel, err);
    /* It may have been removed or replaced while it was being sent. */
    auto_json json_t *now = NULL;
    if (r >= 0 && parcel && read_note(manager, shelf, get_text(entry, "name"), &now, err) == 0 &&
        !json_equal(get_member(now, PARCEL), parcel))
        parcel_drop(manager, json_string_value(parcel));
    return r;
}

static int tend_one(struct manager *manager, const char *folder, const json_t *entry,
                    unsigned extras, struct cloche_error *err)
{
    struct shelf shelf = { manager->home_fd, folder, get_text(entry, "owner") };
    if (get_member(entry, "copy_of")) {
        int r = tend_copy(manager, entry, err);
        if (r > 0)
            entry_note_held(manager, entry, false);
        return r > 0 && shelf_remove(shelf, get_text(entry, "name"), err) < 0 ? negative(err->code)
                                                                              : r;
    }
    if (text_equal(folder, HOME_IMAGES) && !get_member(entry, "node") &&
        (!(extras & ADOPT_IMAGES) || image_kind_of(get_text(entry, "name"), NULL) != IMAGE_NAMED))
        return 0;
    return tend_entry(manager, shelf, entry, extras & PUSH_UNSENT && *manager->fleet->registry,
                      err);
}

int catalog_tend(struct manager *manager, unsigned extras, struct cloche_error *err)
{
    static const char *const folders[] = { HOME_SNAPSHOTS, HOME_IMAGES };
    int status = 0;
    bool dropped = false;
    for (size_t which = 0; which < ARRAY_SIZE(folders); which++) {
        auto_json json_t *entries = NULL;
        if (shelf_list(manager->home_fd, folders[which], &entries, err) < 0)
            return negative(err->code);
        for (size_t i = 0; i < json_array_size(entries) && status != -ENOTCONN; i++) {
            struct cloche_error error;
            int r = tend_one(manager, folders[which], json_array_get(entries, i), extras, &error);
            dropped |= r > 0;
            if (r < 0)
                status = negative((*err = error).code);
        }
    }
    return status < 0 || !dropped ? status
                                  : storage_collect(&(struct call){ manager, NULL, -1 },
                                                    COLLECT_GARBAGE, NULL, NULL, err);
}
