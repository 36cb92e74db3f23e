/* Snapshots, and what is made from them in place or beside: rollbacks and forks. */
#include <stdio.h>

#include "base/fd.h"
#include "base/text.h"
#include "manager/member.h"
#include "manager/secrets.h"
#include "model/spec.h"

int disk_borrow(const struct work *work, struct record *record, const char *freeze, bool memory,
                struct loan *out, struct cloche_error *err)
{
    auto_json json_t *args = json_pack("{s:s*,s:s*}", "freeze", freeze, "memory_lease",
                                       memory ? work->lease.name : NULL);
    if (manager_borrow(work->call, record, args, out, err) < 0)
        return negative(err->code);
    json_t *image = get_member(out->terms, "image");
    const json_t *spec = get_member(record->fields, "spec");
    if (!text_equal(get_text(image, "id"), get_text(record->fields, "image_id")) &&
        get_text(image, "id"))
        return error_say(err, -EBUSY, "the sandbox was rolled back meanwhile; try again");
    int r = set_text(out->terms, "id", record->id);
    if (get_member(spec, "workspace"))
        r |= set_member(image, "workspace",
                        json_pack("{s:O,s:O*,s:O,s:O}", "path", get_member(spec, "workspace"),
                                  "exclude", get_member(spec, "exclude"), "uid",
                                  get_member(out->terms, "uid"), "gid",
                                  get_member(out->terms, "gid")));
    if (get_member(spec, "workspace"))
        r |= json_object_update(get_member(image, "workspace"),
                                get_member(record->fields, "workspace"));
    if (r < 0)
        return error_oom(err);
    return get_text(image, "id") ? lease_want(&work->lease, get_text(image, "id"), err) : 0;
}

/* As with 'docker commit', what the sandbox was made with becomes the default. */
static json_t *stack_with_defaults(const json_t *image, const json_t *spec)
{
    auto_json json_t *stack = json_deep_copy(image);
    json_object_del(stack, "id");
    json_object_del(stack, "memory");
    if (get_member(spec, "entrypoint"))
        json_object_del(stack, "cmd");
    if ((get_member(spec, "workspace") && set_text(stack, "workdir", DEFAULT_WORKDIR) < 0) ||
        copy_members(stack, spec,
                     (const char *const[]){ "user", "workdir", "shell", "entrypoint", NULL }) < 0 ||
        (get_member(spec, "env") &&
         json_object_update(get_member(stack, "env"), get_member(spec, "env")) < 0))
        return NULL;
    return take_ptr(&stack);
}

int disk_capture(const struct work *work, struct record *record, struct capture what, json_t **out,
                 struct cloche_error *err)
{
    const char *only = what.only;
    auto_loan struct loan loan = NO_LOAN;
    auto_json json_t *stack = NULL;
    if ((only && image_of_base(work->call->manager->site.home, "host", &stack, err) < 0) ||
        disk_borrow(work, record, only ? "if-possible" : "always", what.memory, &loan, err) < 0)
        return negative(err->code);
    /* Only now: borrowing may have read the record afresh, and freed its old fields. */
    const json_t *spec = get_member(record->fields, "spec");
    const json_t *image = get_member(loan.terms, "image");
    if (!only)
        stack = stack_with_defaults(image, spec);
    json_t *memory = get_member(loan.terms, "memory");
    if (copy_members(stack, image, (const char *const[]){ "workspace", NULL }) < 0 ||
        (memory && (memory_describe(memory, spec, what.warnings) < 0 ||
                    json_object_set(stack, "memory", memory) < 0)) ||
        json_object_set(loan.terms, "stack", stack) < 0 || set_text(loan.terms, "only", only) < 0)
        return error_oom(err);
    if (work_run(work, (struct errand){ DISK_PROGRAM, "capture", json_incref(loan.terms), &loan },
                 out, err) < 0)
        return negative(err->code);
    int64_t size = get_integer(*out, "size_bytes", 0) + get_integer(memory, "size_bytes", 0);
    return set_integer(*out, "size_bytes", size) < 0 ||
                   set_member(*out, "memory", json_boolean(memory)) < 0
               ? error_oom(err)
               : 0;
}

/* Memory is left out only where that was asked for, or said. */
static int capture_whole(const struct work *work, struct record *record, const json_t *args,
                         json_t *warnings, json_t **out, struct cloche_error *err)
{
    const struct provider *provider = target_of(work->call, record).provider;
    bool memory =
        features_hold(provider->features, FEATURE_SAVED_MEMORY) && !get_flag(args, "disk_only");
    int r = disk_capture(work, record, (struct capture){ NULL, memory, warnings }, out, err);
    if (r < 0 || !memory || get_flag(*out, "memory"))
        return r;
    if (get_flag(args, "memory"))
        return error_invalid(err, "memory", "memory: the sandbox is stopped, and so has none");
    add_item(warnings, json_string("the sandbox is stopped, so there is only its disk to save"));
    return 0;
}

static int check_free(const struct call *call, const json_t *args, json_t **old,
                      struct cloche_error *err)
{
    int r =
        entry_read(call->manager, shelf_of(call, HOME_SNAPSHOTS), get_text(args, "name"), old, err);
    return r == -ENOENT || get_flag(args, "replace") ? 0
           : r == 0                                  ? shelf_refuse(get_text(args, "name"), err)
                                                     : r;
}

/* r is how making the stack went. */
static int name_snapshot(struct work *work, int r, const json_t *args, const struct record *sandbox,
                         bool replaces, json_t *made, json_t *warnings, json_t **out,
                         struct cloche_error *err)
{
    struct cloche_error ignored;
    json_object_del(made, "digest");
    if (r == 0)
        r = entry_publish(work, HOME_SNAPSHOTS, get_text(args, "name"), made,
                          json_pack("{s:O*,s:s?,s:O?,s:b}", "labels", get_member(args, "labels"),
                                    "sandbox", sandbox ? sandbox->id : NULL, "provider",
                                    sandbox ? get_member(sandbox->fields, "provider") : NULL,
                                    "memory", get_flag(made, "memory")),
                          get_flag(args, "replace"), warnings, err);
    work_close(work);
    if (r < 0 || replaces)
        BEST_EFFORT(storage_collect(work->call, COLLECT_GARBAGE, NULL, NULL, &ignored));
    if (r == 0 && json_array_size(warnings))
        json_object_set(made, "warnings", warnings);
    if (r == 0)
        *out = json_incref(made);
    return r;
}

int disk_check_able(const struct call *call, const struct record *record, const json_t *args,
                    struct cloche_error *err)
{
    const struct provider *provider = NULL;
    if (provider_of(call->manager, record, &provider, err) < 0 ||
        provider_require(provider, FEATURE_SNAPSHOTS, NULL, err) < 0)
        return negative(err->code);
    if (get_flag(args, "memory") && get_flag(args, "disk_only"))
        return error_invalid(err, "memory", "memory: give that or --disk-only, not both");
    return get_flag(args, "memory")
               ? provider_require(provider, FEATURE_SAVED_MEMORY, "memory", err)
               : 0;
}

MANAGER_TASK(task_snapshot_create)
{
    auto_work struct work work = NO_WORK;
    auto_json json_t *old = NULL;
    auto_json json_t *made = NULL;
    if (disk_check_able(call, record, args, err) < 0 || check_free(call, args, &old, err) < 0 ||
        work_open(call, &work, err) < 0)
        return negative(err->code);
    auto_json json_t *warnings = json_array();
    int r = capture_whole(&work, record, args, warnings, &made, err);
    return name_snapshot(&work, r, args, record, old != NULL, made, warnings, out, err);
}

MANAGER_TASK(task_snapshot_import)
{
    auto_work struct work work = { call, NO_LEASE };
    auto_json json_t *old = NULL;
    auto_json json_t *made = NULL;
    if (check_free(call, args, &old, err) < 0 ||
        source_import(&work, get_member(args, "source"), true, &made, err) < 0)
        return negative(err->code);
    auto_json json_t *warnings = json_array();
    return name_snapshot(&work, 0, args, NULL, true, made, warnings, out, err);
}

MANAGER_TASK(task_snapshot_list)
{
    return entries_list(call, HOME_SNAPSHOTS, out, err);
}

MANAGER_TASK(task_snapshot_get)
{
    auto_json json_t *entry = NULL;
    if (entry_read(call->manager, shelf_of(call, HOME_SNAPSHOTS), get_text(args, "snapshot"),
                   &entry, err) < 0 ||
        entry_describe(call, HOME_SNAPSHOTS, entry, err) < 0)
        return negative(err->code);
    *out = take_ptr(&entry);
    return 0;
}

MANAGER_TASK(task_snapshot_remove)
{
    auto_json json_t *entry = NULL;
    int r = entry_read(call->manager, shelf_of(call, HOME_SNAPSHOTS), get_text(args, "snapshot"),
                       &entry, err);
    return r < 0 ? r : entry_remove(call, HOME_SNAPSHOTS, entry, out, err);
}

MANAGER_TASK(task_snapshot_export)
{
    const char *name = get_text(args, "snapshot");
    auto_json json_t *entry = NULL;
    if (entry_read(call->manager, shelf_of(call, HOME_SNAPSHOTS), name, &entry, err) < 0 ||
        entry_export(call, HOME_SNAPSHOTS, entry, args, out, err) < 0)
        return negative(err->code);
    if (get_flag(entry, "memory"))
        add_item(member_or_new(*out, "warnings", json_array),
                 json_string("the archive holds the snapshot's disk, and not its memory"));
    return 0;
}

/* The new count names a new disk, so one change to the record does it all. */
static json_t *rollback_changes(const struct record *record, const json_t *image,
                                const json_t *args, json_t *warnings, struct cloche_error *err)
{
    auto_json json_t *spec = json_deep_copy(get_member(record->fields, "spec"));
    if (get_member(image, "workspace") && !get_member(spec, "workspace")) {
        error_invalid(err, "snapshot",
                      "the snapshot holds changes to a workspace, and the sandbox has none; create "
                      "a sandbox from it instead");
        return NULL;
    }
    json_object_del(spec, "disk_only");
    if (get_flag(args, "disk_only"))
        set_member(spec, "disk_only", json_true());
    if (workspace_inherit(spec, image, err) < 0 ||
        memory_inherit(spec, image, false, warnings, err) < 0)
        return NULL;
    error_oom(err);
    return set_member(spec, "image", json_sprintf("snapshot:%s", get_text(args, "snapshot"))) < 0
               ? NULL
               : json_pack("{s:O,s:O,s:I,s:o}", "spec", spec, "image_id", get_member(image, "id"),
                           "rollbacks", (json_int_t)get_integer(record->fields, "rollbacks", 0) + 1,
                           "workspace", workspace_birth(spec, image));
}

static int switch_disk(const struct call *call, struct record *record, const json_t *image,
                       const json_t *args, struct cloche_error *err)
{
    int r = -ESTALE;
    while (r == -ESTALE && (r = record_reload(call->manager, record, err)) == 0) {
        auto_json json_t *changes = rollback_changes(record, image, args, NULL, err);
        r = !changes ? negative(err->code)
            : record->state >= STATE_REMOVING
                ? record_refuse(record, err)
                : record_move(call->manager, record, record->state, changes, err);
    }
    return r;
}

MANAGER_TASK(task_rollback)
{
    const char *name = get_text(args, "snapshot");
    auto_work struct work work = NO_WORK;
    auto_json json_t *image = NULL;
    auto_json json_t *tried = NULL;
    auto_json json_t *warnings = json_array();
    if (disk_check_able(call, record, args, err) < 0 || work_open(call, &work, err) < 0 ||
        image_of_entry(&work, shelf_of(call, HOME_SNAPSHOTS), name, &image, err) < 0 ||
        !(tried = rollback_changes(record, image, args, warnings, err)))
        return negative(err->code);
    auto_json json_t *before = json_incref(record->fields);
    struct order order = { .detached = get_flag(args, "detached") || get_flag(before, "detached"),
                           .warnings = warnings };
    auto_close int lock_fd = record_halt(call, record, STOPPED_FOR_ROLLBACK, err);
    if (lock_fd < 0 || switch_disk(call, record, image, args, err) < 0)
        return negative(err->code);
    /* Of rollbacks that race, whichever has the lock starts what any of them has stopped. */
    int r = 0;
    while (r == 0 && record->state == STATE_STOPPED &&
           text_equal(get_text(record->fields, "reason"), STOPPED_FOR_ROLLBACK) &&
           (r = record_start(call, record, &order, lock_fd, err)) == 0)
        r = record_reload(call->manager, record, err);
    close_fd(&lock_fd);
    storage_release(call, get_text(before, "image_id"),
                    get_text(get_member(before, "spec"), "image"));
    if (r < 0)
        return error_wrap(err, r, "it was rolled back, but did not start again");
    auto_json json_t *sandbox = record_to_json(record);
    bool memory = get_member(image, "memory") && !get_flag(args, "disk_only") &&
                  text_equal(get_text(sandbox, "provider"), "vm");
    if (set_member(sandbox, "memory", json_boolean(memory)) < 0 ||
        (json_array_size(warnings) && json_object_set(sandbox, "warnings", warnings) < 0))
        return error_oom(err);
    *out = take_ptr(&sandbox);
    return 0;
}

static json_t *child_arguments(const struct record *parent, const json_t *args, int64_t number)
{
    auto_json json_t *child = json_deep_copy(get_member(parent->fields, "spec"));
    auto_json json_t *labels = json_copy(get_member(parent->fields, "labels"));
    const char *name = get_text(args, "name");
    json_object_del(child, "disk_only");
    int r = copy_members(child, parent->fields,
                         (const char *const[]){ "owner", "metadata", "lease", NULL }) |
            copy_members(child, args, (const char *const[]){ "detached", NULL }) |
            json_object_set(child, "labels", labels) | ports_yield(child, NULL);
    if (get_member(args, "labels"))
        r |= json_object_update(labels, get_member(args, "labels"));
    if (name)
        r |= set_member(child, "name",
                        get_integer(args, "count", 1) > 1
                            ? json_sprintf("%s-%lld", name, (long long)number)
                            : json_string(name));
    return r < 0 ? NULL : take_ptr(&child);
}

static int make_children(const struct work *work, struct record *parent, const json_t *args,
                         const json_t *image, json_t *result, struct cloche_error *err)
{
    const struct call *call = work->call;
    /* The children's volumes must be the parent's. */
    struct call in_realm = *call;
    /* A reference of its own, since a call may read the record afresh. */
    auto_json json_t *realm = json_incref(get_member(parent->fields, "realm"));
    in_realm.realm = realm ? json_string_value(realm) : call->realm;
    if (!realm_equal(in_realm.realm, get_text(parent->fields, "realm")) &&
        spec_has_volumes(get_member(parent->fields, "spec")))
        return error_typed(err, -EACCES, "forbidden", "the sandbox has volumes of the operator's");
    if (!realm_equal(in_realm.realm, get_text(parent->fields, "realm")) &&
        secrets_are_loose(get_member(parent->fields, "spec")))
        return error_typed(err, -EACCES, "forbidden", "the sandbox has secrets of the operator's");
    auto_json json_t *secrets = NULL;
    auto_json json_t *wanted = json_pack("{s:b}", "authority", get_member(image, "memory") != NULL);
    int r = manager_call(call, parent, NEED_NOTHING, "secrets", wanted, &secrets, err);
    AUTO(brood_clear)
    struct brood brood = { work, get_member(result, "warnings"),
                           .can_travel = stack_can_travel(call->manager, image) &&
                                         record_can_travel(call, parent) };
    for (int64_t number = 1; r == 0 && number <= get_integer(args, "count", 1); number++) {
        auto_json json_t *arguments = child_arguments(parent, args, number);
        struct creation creation = {
            arguments, .warnings = number == 1 ? get_member(result, "warnings") : NULL,
            .image = image, .secrets = json_is_null(secrets) ? NULL : secrets,
            .forked_from = parent->id
        };
        r = !arguments ? error_oom(err)
            : call_check(call, err) < 0
                ? negative(err->code)
                : brood_add(&in_realm, &brood, &creation, get_member(result, "items"), err);
    }
    return r;
}

/* All of the children, or none. */
MANAGER_TASK(task_fork)
{
    struct manager *manager = call->manager;
    auto_work struct work work = NO_WORK;
    auto_json json_t *made = NULL;
    auto_json json_t *image = NULL;
    auto_json json_t *result = json_pack("{s:[],s:b,s:[]}", "items", "memory", false, "warnings");
    if (disk_check_able(call, record, args, err) < 0 || work_open(call, &work, err) < 0)
        return negative(err->code);
    int r = capture_whole(&work, record, args, get_member(result, "warnings"), &made, err);
    set_member(result, "memory", json_boolean(get_flag(made, "memory")));
    if (r == 0 && syncfs(work.lease.fd) < 0)
        r = error_errno(err, "sync CLOCHE_HOME");
    if (r == 0)
        r = image_of_id(manager->site.home, manager->home_fd, get_text(made, "id"), &image, err);
    if (r == 0)
        r = make_children(&work, record, args, image, result, err);
    if (r == 0) {
        *out = take_ptr(&result);
        return 0;
    }
    manager_take_back(call, get_member(result, "items"));
    work_close(&work);
    storage_release(call, get_text(made, "id"), NULL);
    return r;
}
