/* From a request to a running sandbox. The arguments have passed their schema. */
#include <limits.h>

#include "base/clock.h"
#include "base/path.h"
#include "base/random.h"
#include "base/text.h"
#include "image/image.h"
#include "manager/internal.h"
#include "model/spec.h"

enum { MAX_REPLACE_TRIES = 64 };

/* Stored without symlinks, so that a later start can refuse any that have appeared. */
static int resolve_source(const char *home, json_t *mount, struct cloche_error *err)
{
    auto_pool struct pool pool = { 0 };
    const char *source = pool_text(&pool, get_member(mount, "source"));
    char path[PATH_MAX];
    if (!source)
        return error_oom(err);
    if (!realpath(source, path))
        return error_invalid(err, "mounts", "cannot mount '%s': %s; %s", source, strerror(errno),
                             errno == ENOENT ? "create it first, or correct the path"
                                             : "choose a path that you can reach");
    if (path_below(path, home))
        return error_invalid(err, "mounts",
                             "cannot mount '%s': it is Cloche's own state; choose another folder",
                             source);
    return set_member(mount, "source", text_to_json(path)) < 0 ? error_oom(err) : 0;
}

static int check_provider(const json_t *spec, struct cloche_error *err)
{
    const char *name = get_text(spec, "provider");
    const struct provider *provider = provider_named(name);
    if (!provider)
        return error_invalid(err, "provider", "unknown provider '%s'; use native", name);
    const char *field = spec_unsupported_field(spec, provider->features);
    if (!field)
        return 0;
    error_say(err, -EOPNOTSUPP, "the %s provider cannot give the %s that was asked for; %s", name,
              field,
              text_equal(field, "network") ? "sandboxes have loopback only, so use none"
                                           : "leave it out");
    return negative(error_blame(err, field));
}

static int resolve_image(const struct manager *manager, const json_t *spec, json_t **out,
                         struct cloche_error *err)
{
    auto_pool struct pool pool = { 0 };
    const char *reference = pool_text(&pool, get_member(spec, "image"));
    return reference ? image_resolve(manager->site.home, reference, out, err) : error_oom(err);
}

static int build_spec(const struct manager *manager, const json_t *args, json_t **spec_out,
                      json_t **image, struct cloche_error *err)
{
    auto_json json_t *selected = schema_select(spec_fields, args);
    auto_json json_t *spec = json_deep_copy(selected);
    if (!spec || (!get_member(spec, "provider") && set_text(spec, "provider", "native") < 0))
        return error_oom(err);
    if (spec_check(spec, err) < 0 || check_provider(spec, err) < 0 ||
        resolve_image(manager, spec, image, err) < 0)
        return negative(err->code);
    int r = json_object_set(spec, "image", get_member(*image, "reference")) ? error_oom(err) : 0;
    const json_t *mounts = get_member(spec, "mounts");
    for (size_t i = 0; r == 0 && i < json_array_size(mounts); i++)
        r = resolve_source(manager->site.home, json_array_get(mounts, i), err);
    if (r == 0)
        *spec_out = take_ptr(&spec);
    return r;
}

static json_t *build_fields(const json_t *args, json_t *spec)
{
    auto_json json_t *now = time_to_json(clock_wall_ms());
    auto_json json_t *identity = schema_select(identity_fields, args);
    auto_json json_t *fields =
        json_pack("{s:n,s:n,s:n,s:O,s:n,s:{},s:{},s:O,s:O,s:O,s:n,s:n,s:n,s:n,s:n,s:n,s:n}", "name",
                  "reason", "message", "provider", get_member(spec, "provider"), "owner", "labels",
                  "metadata", "spec", spec, "created_at", now, "updated_at", now, "started_at",
                  "expires_at", "stopped_at", "stopped_by", "exit_code", "signal", "main");
    set_member(fields, "detached", json_boolean(get_flag(args, "detached")));
    return json_object_update(fields, identity) < 0 ? NULL : take_ptr(&fields);
}

/* A start in progress. */
struct attempt {
    struct manager *manager;
    struct record *record;
    bool recorded;
};

static int insert_record(void *context, struct cloche_error *err)
{
    struct attempt *attempt = context;
    int r = WITH_STORE(attempt->manager, err, insert, attempt->record,
                       !record_is_ephemeral(attempt->record));
    attempt->recorded = r == 0;
    return r;
}

static void do_housekeeping(void *context)
{
    struct manager *manager = ((struct attempt *)context)->manager;
    manager_sweep(manager);
    pthread_mutex_lock(&manager->store_mutex);
    manager->store->methods->tidy(manager->store);
    pthread_mutex_unlock(&manager->store_mutex);
}

/* If this cannot be written, the next call finds the record without a keeper. */
static void record_failure(struct manager *manager, struct record *record, enum state state,
                           const struct cloche_error *cause)
{
    struct cloche_error ignored;
    auto_json json_t *changes =
        json_pack("{s:s,s:s}", "reason", "start_failed", "message", cause->message);
    while (state_is_live(record->state) &&
           record_move(manager, record, state, changes, &ignored) == -ESTALE &&
           record_reload(manager, record, &ignored) == 0)
        continue;
}

int record_launch(const struct call *call, struct record *record, struct launch plan,
                  json_t *warnings, struct cloche_error *err)
{
    const struct provider *provider = NULL;
    struct target target = target_of(call, record->id);
    auto_json json_t *started = NULL;
    plan.spec = get_member(record->fields, "spec");
    plan.meanwhile = do_housekeeping;
    struct attempt attempt = { call->manager, record, !plan.record };
    plan.context = &attempt;
    auto_json json_t *image = NULL;
    int r = provider_of(record, &provider, err);
    if (r == 0 && !plan.image)
        r = resolve_image(call->manager, plan.spec, &image, err);
    plan.image = plan.image ? plan.image : image;
    if (r == 0)
        r = provider->start(&target, &plan, &started, err);
    /* One that never ran is of no use, and should not keep its name. */
    if (r < 0 && attempt.recorded && !plan.dormant)
        record_failure(call->manager, record, plan.first ? STATE_REMOVED : STATE_FAILED, err);
    if (r < 0 || plan.dormant)
        return r;
    json_array_extend(warnings, get_member(started, "warnings"));
    return record_reconcile(call->manager, record, get_member(started, "status"), err);
}

// NOLINTBEGIN(misc-no-recursion): a trial has no name to free
/* Some faults, such as an unknown user, show only in a start, and must not cost the old sandbox. */
static int try_spec(const struct call *call, const json_t *args, struct cloche_error *err)
{
    auto_json json_t *spec = schema_select(spec_fields, args);
    auto_record struct record trial = { 0 };
    json_object_del(spec, "main");
    if (set_member(spec, "ephemeral", json_true()) < 0)
        return error_oom(err);
    int r = manager_create(call, &(struct creation){ spec }, &trial, err);
    return r < 0 ? r : manager_stop(call, &trial, &(struct order){ .reason = "finished" }, err);
}

static int free_name(const struct call *call, const json_t *args, struct cloche_error *err)
{
    auto_record struct record old = { 0 };
    const char *name = get_text(args, "name");
    if (!name)
        return error_invalid(err, "replace", "replace: it needs a name; give --name");
    int r = manager_find(call, name, false, &old, err);
    /* The name may also look like the start of some ids. */
    if (r == -ENOENT || r == -EINVAL || (r == 0 && !text_equal(get_text(old.fields, "name"), name)))
        return 0;
    struct order order = { "replaced", get_integer(args, "grace_ms", DEFAULT_GRACE_MS),
                           .force = true };
    if (r == 0)
        r = try_spec(call, args, err);
    return r < 0 ? r : manager_remove(call, &old, &order, err);
}

static int add_entrypoint(const json_t *spec, json_t *command)
{
    auto_json json_t *argv = json_copy(get_member(spec, "entrypoint"));
    if (!command || json_array_size(argv) == 0 || get_member(command, "script"))
        return 0;
    json_array_extend(argv, get_member(command, "argv"));
    return set_member(command, "argv", take_ptr(&argv));
}

int manager_create(const struct call *call, const struct creation *creation, struct record *out,
                   struct cloche_error *err)
{
    struct manager *manager = call->manager;
    const json_t *args = creation->args;
    auto_json json_t *spec = NULL;
    auto_json json_t *image = NULL;
    int r = build_spec(manager, args, &spec, &image, err);
    if (r < 0)
        return r;
    auto_json json_t *command = json_copy((json_t *)creation->command);
    if (add_entrypoint(spec, command) < 0 || add_entrypoint(spec, get_member(spec, "main")) < 0)
        return error_oom(err);
    *out = (struct record){ .state = STATE_CREATING, .held = true };
    out->fields = build_fields(args, spec);
    bool replace = get_flag(args, "replace");
    struct launch plan = { .image = image,
                           .first = true,
                           .command = command,
                           .stream = creation->stream,
                           .record = insert_record,
                           .detached = get_flag(args, "detached"),
                           .unattended = get_flag(args, "no_wait") };
    /* Somebody else may take the name as soon as it is free. */
    for (int tries = 0; tries == 0 || (replace && r == -EEXIST && tries < MAX_REPLACE_TRIES);
         tries++) {
        if (replace && free_name(call, args, err) < 0)
            return negative(err->code);
        r = out->fields ? random_hex(out->id, sizeof(out->id)) : -ENOMEM;
        auto_close int lock_fd = plan.lock_fd = r < 0 ? r : lock_take(manager, out->id);
        r = lock_fd < 0 ? error_set(err, lock_fd, "prepare a sandbox")
                        : record_launch(call, out, plan, creation->warnings, err);
    }
    return r;
}
// NOLINTEND(misc-no-recursion)
