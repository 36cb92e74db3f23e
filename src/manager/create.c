/* From a request to a running sandbox. The arguments have passed their schema. */
#include "base/random.h"
#include "base/text.h"
#include "manager/member.h"
#include "manager/secrets.h"
#include "manager/templates.h"
#include "model/spec.h"
#include "model/units.h"

enum { MAX_REPLACE_TRIES = 64 };

static json_t *build_fields(const struct call *call, const struct creation *creation, json_t *spec,
                            const json_t *image)
{
    const json_t *args = creation->args;
    auto_json json_t *now = time_to_json(clock_wall_ms());
    auto_json json_t *identity = schema_select(identity_fields, args);
    auto_json json_t *fields =
        json_pack("{s:n,s:n,s:n,s:O,s:n,s:{},s:{},s:O,s:O,s:O,s:n,s:n,s:n,s:n,s:n,s:n,s:n}", "name",
                  "reason", "message", "provider", get_member(spec, "provider"), "owner", "labels",
                  "metadata", "spec", spec, "created_at", now, "updated_at", now, "started_at",
                  "expires_at", "stopped_at", "stopped_by", "exit_code", "signal", "main");
    set_member(fields, "ports", json_array());
    set_member(
        fields, "detached",
        json_boolean(get_flag(args, "detached") || (call->principal && !creation->tethered)));
    if (call->realm && (set_text(identity, "owner", call->realm) < 0 ||
                        set_text(identity, "realm", call->realm) < 0))
        return NULL;
    if (call->manager->fleet && set_text(fields, "node", manager_node(call->manager)) < 0)
        return NULL;
    if (creation->computer && set_text(fields, "computer", creation->computer) < 0)
        return NULL;
    auto_json json_t *storage =
        json_pack("{s:O?,s:i,s:s?,s:o}", "image_id", get_member(image, "id"), "rollbacks", 0,
                  "forked_from", creation->forked_from, "workspace", workspace_birth(spec, image));
    return json_object_update(fields, identity) < 0 || json_object_update(fields, storage) < 0
               ? NULL
               : take_ptr(&fields);
}

/* A start in progress. */
struct attempt {
    struct manager *manager;
    struct record *record;
    bool recorded;
    json_t *warnings;
    bool local; /* as its provider is */
    bool trial;
};

/* Under the catalog's lock, what the record names is either there and stays, or is missed now. */
static int claim_storage(const struct attempt *attempt, int *lock_fd, struct cloche_error *err)
{
    struct manager *manager = attempt->manager;
    const json_t *spec = get_member(attempt->record->fields, "spec");
    const char *id = get_text(attempt->record->fields, "image_id");
    if (!attempt->local || (!id && !spec_has_volumes(spec)))
        return 0;
    auto_json json_t *stack = NULL;
    *lock_fd = catalog_lock(manager->home_fd, LOCK_SH, err);
    if (*lock_fd < 0 || (id && stack_read(manager->home_fd, id, &stack, err) < 0))
        return negative(err->code);
    return volumes_ensure(manager, attempt->record, attempt->warnings, err);
}

static int insert_record(void *context, struct cloche_error *err)
{
    struct attempt *attempt = context;
    struct record *record = attempt->record;
    auto_close int lock_fd = -1;
    int r = claim_storage(attempt, &lock_fd, err);
    if (r == 0)
        r = WITH_STORE(attempt->manager, err, insert, record,
                       !record_is_ephemeral(record) && !record->fleeting);
    attempt->recorded = r == 0;
    if (r == 0 && !attempt->trial)
        upload_mark_used(attempt->manager,
                         get_text(get_member(record->fields, "spec"), "workspace"));
    bell_ring(attempt->manager);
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
    struct target target = target_of(call, record);
    auto_json json_t *started = NULL;
    auto_json json_t *spec = volumes_qualify(record);
    plan.spec = spec;
    plan.labels = get_member(record->fields, "labels");
    plan.meanwhile = do_housekeeping;
    struct attempt attempt = {
        call->manager,  record, !plan.record, warnings, target.provider && target.provider->local,
        call->uncounted
    };
    plan.rollbacks = get_integer(record->fields, "rollbacks", 0);
    const char *birth = get_text(get_member(record->fields, "workspace"), "created_at");
    if (birth)
        BEST_EFFORT(time_parse(birth, &plan.workspace_ms));
    plan.context = &attempt;
    auto_json json_t *image = NULL;
    int r = spec ? provider_of(call->manager, record, &provider, err) : error_oom(err);
    if (r == 0 && !plan.image && !provider->local)
        r = (image = image_of_nothing()) ? 0 : error_oom(err);
    else if (r == 0 && !plan.image)
        r = image_of_record(call->manager, record, &image, err);
    plan.image = plan.image ? plan.image : image;
    auto_json json_t *stored = NULL;
    if (r == 0 && !plan.dormant)
        r = secrets_fetch(call->manager, record, &stored, err);
    plan.stored = stored;
    if (r == 0)
        r = provider->start(&target, &plan, &started, err);
    /* One that never ran is of no use, and should not keep its name. */
    if (r < 0 && attempt.recorded && !plan.dormant)
        record_failure(call->manager, record, plan.first ? STATE_REMOVED : STATE_FAILED, err);
    if (r < 0 && !attempt.recorded)
        admission_leave(call->manager, record);
    if (r < 0 || plan.dormant)
        return r;
    json_array_extend(warnings, get_member(started, "warnings"));
    r = record_reconcile(call->manager, record, get_member(started, "status"), err);
    return r < 0 ? r : secrets_catch_up(call, record, stored, err);
}

/* What has run in a virtual machine does not come to the host's kernel unasked. */
bool spec_is_from_machine(const struct call *call, const json_t *spec)
{
    const char *image = get_text(spec, "image");
    const char *name = NULL;
    auto_json json_t *entry = NULL;
    struct cloche_error ignored;
    return image && image_kind_of(image, &name) == IMAGE_SNAPSHOT &&
           entry_read(call->manager, shelf_of(call, HOME_SNAPSHOTS), name, &entry, &ignored) == 0 &&
           text_equal(get_text(entry, "provider"), "vm");
}

static int choose_provider(const struct call *call, json_t *spec, const struct provider **out,
                           struct cloche_error *err)
{
    const struct manager *manager = call->manager;
    const char *usual = get_member(spec, "via")                           ? "shell"
                        : get_member(spec, "opensandbox")                 ? "opensandbox"
                        : get_member(spec, "mock") || !manager->site.home ? "mock"
                        : spec_is_from_machine(call, spec)                ? "vm"
                                                                          : "native";
    if (!get_member(spec, "provider") && set_text(spec, "provider", usual) < 0)
        return error_oom(err);
    return provider_for(manager, spec, out, err);
}

// NOLINTBEGIN(misc-no-recursion): a trial has no name to free
/* Some faults, such as an unknown user, show only in a start, and must not cost the old sandbox. */
static int try_spec(const struct call *call, const struct launch *plan, const struct record *old,
                    struct cloche_error *err)
{
    auto_json json_t *spec = json_deep_copy(plan->spec);
    auto_record struct record trial = { 0 };
    json_object_del(spec, "main");
    if (set_member(spec, "ephemeral", json_true()) < 0 ||
        ports_yield(spec, get_member(old->fields, "ports")) < 0)
        return error_oom(err);
    struct call own = call_of_our_own(call);
    int r = manager_create(
        &own, &(struct creation){ spec, .image = plan->image, .secrets = plan->secrets }, &trial,
        err);
    return r < 0 ? r : manager_stop(call, &trial, &(struct order){ .reason = "finished" }, err);
}

static int free_name(const struct call *call, const json_t *args, const struct record *record,
                     const struct launch *plan, struct cloche_error *err)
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
        r = admission_check_replacement(call->manager, record, &old, err);
    if (r == 0)
        r = try_spec(call, plan, &old, err);
    return r < 0 ? r : manager_remove(call, &old, &order, err);
}

/* Makes spec final. A creation that has its image has a spec that is so already. */
static int settle(const struct creation *creation, struct work *work, json_t *spec, json_t **image,
                  json_t **secrets, struct cloche_error *err)
{
    const struct call *call = work->call;
    const struct provider *provider = NULL;
    if (choose_provider(call, spec, &provider, err) < 0 ||
        (!creation->image && grants_check_spec(call, spec, false, err) < 0) ||
        lease_check(call, get_text(creation->args, "lease"), err) < 0 ||
        provider_admit(provider, creation->command, err) < 0)
        return negative(err->code);
    if (!creation->image && provider->local && grants_cap_network(call, spec) < 0)
        return error_oom(err);
    if (creation->proxy &&
        set_text(member_or_new(spec, "network", json_object), "proxy", creation->proxy) < 0)
        return error_oom(err);
    if (!creation->image &&
        (network_settle(call, provider, spec, secrets, err) < 0 ||
         (provider == &opensandbox_provider && opensandbox_settle(call, spec, secrets, err) < 0) ||
         spec_settle(provider, spec, work, creation->warnings, image, err) < 0))
        return negative(err->code);
    int r = grants_check_spec(call, spec, true, err);
    return r < 0 || !provider->local ? r : grants_check_stack(call, *image, err);
}

static int attempt_first_start(const struct call *call, struct record *record, struct launch plan,
                               json_t *warnings, struct cloche_error *err)
{
    const char *chosen = call->chosen_id ? call->chosen_id : call->seat;
    int r = !record->fields ? -ENOMEM
            : chosen        ? text_format(record->id, sizeof(record->id), "%s", chosen)
                            : random_hex(record->id, sizeof(record->id));
    auto_close int lock_fd = plan.lock_fd = r < 0 ? r : lock_take(call->manager, record->id);
    if (lock_fd < 0)
        return error_set(err, lock_fd, "prepare a sandbox");
    if (admission_enter(call, record, err) < 0 ||
        record_launch(call, record, plan, warnings, err) < 0)
        return negative(err->code);
    close_fd(&lock_fd);
    /* Whoever has ended the lease meanwhile may have missed it. */
    r = lease_check(call, get_text(record->fields, "lease"), err);
    auto_json json_t *made = r < 0 ? json_pack("[{s:s}]", "id", record->id) : NULL;
    manager_take_back(call, made);
    return r;
}

/* One that never becomes ready is of no use, and nobody has been told its id. */
static int await_template(const struct call *call, struct record *record, const json_t *build,
                          struct cloche_error *err)
{
    int r =
        template_await_ready(call, record, get_member(get_member(build, "own"), "settings"), err);
    auto_json json_t *made = r < 0 ? json_pack("[{s:s}]", "id", record->id) : NULL;
    manager_take_back(call, made);
    return r;
}

int manager_create(const struct call *call, const struct creation *creation, struct record *out,
                   struct cloche_error *err)
{
    const json_t *args = creation->args;
    auto_work struct work work = { call, NO_LEASE };
    auto_json json_t *selected = schema_select(spec_fields, args);
    auto_json json_t *spec = json_deep_copy(selected);
    auto_json json_t *image =
        json_incref((json_t *)(creation->image ? creation->image : creation->source));
    auto_json json_t *secrets = json_incref((json_t *)creation->secrets);
    int r = spec ? settle(creation, &work, spec, &image, &secrets, err) : error_oom(err);
    if (r < 0)
        return r;
    auto_json json_t *command = json_copy((json_t *)creation->command);
    if (!creation->image && (command_complete(spec, image, command) < 0 ||
                             command_complete(spec, image, get_member(spec, "main")) < 0))
        return error_oom(err);
    auto_json json_t *template = json_incref(get_member(image, "template"));
    json_object_del(image, "template");
    int awaited = template ? template_apply(template, spec) : 0;
    if (awaited < 0)
        return error_oom(err);
    /* Only now is it known whether there is a workspace: a snapshot may have brought one. */
    bool provisional = creation->provisional && get_member(spec, "workspace");
    if (provisional && set_member(spec, "ephemeral", json_false()) < 0)
        return error_oom(err);
    *out = (struct record){ .state = STATE_CREATING, .held = true, .fleeting = provisional };
    out->fields = build_fields(call, creation, spec, image);
    bool replace = get_flag(args, "replace");
    /* The sandbox that is replaced may be all that keeps the image. */
    if (replace && get_text(image, "id") &&
        (work_open(call, &work, err) < 0 ||
         lease_want(&work.lease, get_text(image, "id"), err) < 0))
        return negative(err->code);
    struct launch plan = { .spec = spec,
                           .image = image,
                           .secrets = secrets,
                           .provisional = provisional,
                           .first = true,
                           .command = command,
                           .stream = creation->stream,
                           .record = insert_record,
                           .detached = get_flag(out->fields, "detached"),
                           .unattended = get_flag(args, "no_wait") };
    /* Somebody else may take the name as soon as it is free. */
    for (int tries = 0; tries == 0 || (replace && r == -EEXIST && tries < MAX_REPLACE_TRIES);
         tries++) {
        if (replace && free_name(call, args, out, &plan, err) < 0)
            return negative(err->code);
        r = attempt_first_start(call, out, plan, creation->warnings, err);
    }
    return r == 0 && awaited && !command && !plan.unattended
               ? await_template(call, out, template, err)
               : r;
}
// NOLINTEND(misc-no-recursion)
