/* Quotas and capacity, on a server. What is live is counted once, and from then on kept up from the
 * events, so a start costs the same however many run, and those of other processes count too.
 * In a fleet the store counts, and placement.c asks it. */
#include "base/fd.h"
#include "base/text.h"
#include "manager/member.h"
#include "model/spec.h"
#include "model/units.h"

struct ticket {
    TAILQ_ENTRY(ticket) link;
    bool queued;
    json_t *share;
};

struct admission {
    pthread_mutex_t mutex;
    struct capacity capacity;
    json_t *live;   /* by id: {owner, memory_bytes} */
    json_t *owners; /* by name: {sandboxes, memory_bytes} */
    struct load load;
    int64_t cursor; /* of the events; -1 to count afresh */
    TAILQ_HEAD(, ticket) queue;
};

json_t *admission_share(const struct manager *manager, const json_t *owner, const json_t *spec)
{
    const struct provider *provider = provider_named(manager, get_text(spec, "provider"));
    bool elsewhere = provider ? !provider->local
                              : get_member(spec, "via") || get_member(spec, "opensandbox") ||
                                    get_member(spec, "mock");
    return json_pack(
        "{s:O?,s:I}", "owner", owner, "memory_bytes",
        (json_int_t)(elsewhere ? 0 : get_integer(spec, "memory_bytes", DEFAULT_MEMORY_BYTES)));
}

static json_t *share_of(const struct manager *manager, const struct record *record)
{
    return admission_share(manager, get_member(record->fields, "owner"),
                           get_member(record->fields, "spec"));
}

static int tally(struct admission *self, const json_t *share, int sign)
{
    int64_t memory_bytes = sign * get_integer(share, "memory_bytes", 0);
    self->load.sandboxes += sign;
    self->load.memory_bytes += memory_bytes;
    if (!get_text(share, "owner"))
        return 0;
    json_t *used = member_or_new(self->owners, get_text(share, "owner"), json_object);
    return set_integer(used, "sandboxes", get_integer(used, "sandboxes", 0) + sign) |
           set_integer(used, "memory_bytes", get_integer(used, "memory_bytes", 0) + memory_bytes);
}

static int count(const struct record *record, void *context)
{
    struct manager *manager = context;
    struct admission *self = manager->admission;
    if (get_member(self->live, record->id))
        return 0;
    json_t *share = share_of(manager, record);
    return set_member(self->live, record->id, share) < 0 ? -ENOMEM : tally(self, share, 1);
}

static void discount(struct admission *self, const char *id)
{
    if (get_member(self->live, id))
        tally(self, get_member(self->live, id), -1);
    json_object_del(self->live, id);
}

static int follow(struct manager *manager, const json_t *event, struct cloche_error *err)
{
    const char *id = get_text(event, "sandbox");
    auto_record struct record record = { 0 };
    if (!state_is_live((enum state)text_index(state_names, get_text(event, "state")))) {
        discount(manager->admission, id);
        return 0;
    }
    int r = get_member(manager->admission->live, id)
                ? -ENOENT
                : WITH_STORE(manager, err, find, id, false, &record);
    return r == -ENOENT ? 0 : r == 0 && count(&record, manager) < 0 ? error_oom(err) : r;
}

static int catch_up(struct manager *manager, struct cloche_error *err)
{
    struct admission *self = manager->admission;
    bool afresh = self->cursor < 0;
    struct event_query query = { self->cursor, true, .limit = SIZE_MAX };
    auto_json json_t *events = NULL;
    int r = WITH_STORE(manager, err, get_events, &query, &events);
    if (r == -ERANGE) {
        query.after = -1;
        afresh = true;
        r = WITH_STORE(manager, err, get_events, &query, &events);
    }
    if (r == 0 && afresh) {
        json_object_clear(self->live);
        json_object_clear(self->owners);
        self->load = (struct load){ .waiting = self->load.waiting };
        r = records_walk(manager, (struct query){ .states = LIVE_STATES }, count, manager, err);
    }
    for (size_t i = 0; r == 0 && i < json_array_size(events); i++)
        r = follow(manager, json_array_get(events, i), err);
    self->cursor = r < 0 ? -1 : query.after;
    return r;
}

int quota_read(struct manager *manager, const char *owner, json_t **out, struct cloche_error *err)
{
    const struct capacity *usual =
        manager->admission && owner ? &manager->admission->capacity : &(struct capacity){ 0 };
    auto_json json_t *own = NULL;
    int r = owner ? note_read(manager, "quota", owner, &own, err) : 0;
    if (r < 0 && r != -ENOENT)
        return r;
    *out = json_pack("{s:s?,s:I,s:I}", "owner", owner, "max_sandboxes",
                     (json_int_t)get_integer(own, "max_sandboxes", usual->quota_sandboxes),
                     "max_memory_bytes",
                     (json_int_t)get_integer(own, "max_memory_bytes", usual->quota_memory_bytes));
    return *out ? 0 : error_oom(err);
}

static bool exceeds(int64_t amount, int64_t limit)
{
    return limit > 0 && amount > limit;
}

/* Those that wait ahead count too, or one owner could fill the queue. leaving may be NULL. */
static struct load load_of_owner(const struct admission *self, const struct ticket *ticket,
                                 const json_t *leaving)
{
    const char *owner = get_text(ticket->share, "owner");
    const json_t *used = get_member(self->owners, owner);
    struct load load = { get_integer(used, "sandboxes", 0), get_integer(used, "memory_bytes", 0) };
    for (const struct ticket *ahead = TAILQ_FIRST(&self->queue); ahead && ahead != ticket;
         ahead = TAILQ_NEXT(ahead, link)) {
        bool own = text_equal(get_text(ahead->share, "owner"), owner);
        load.sandboxes += own;
        load.memory_bytes += own ? get_integer(ahead->share, "memory_bytes", 0) : 0;
    }
    if (text_equal(get_text(leaving, "owner"), owner)) {
        load.sandboxes--;
        load.memory_bytes -= get_integer(leaving, "memory_bytes", 0);
    }
    return load;
}

int quota_check(const json_t *quota, struct load used, int64_t memory_bytes,
                struct cloche_error *err)
{
    const char *owner = get_text(quota, "owner");
    int64_t most = get_integer(quota, "max_sandboxes", 0);
    if (exceeds(used.sandboxes + 1, most))
        return error_typed(err, -EAGAIN, "quota_exceeded",
                           "%s may have %lld sandboxes running or paused; stop one first", owner,
                           (long long)most);
    most = get_integer(quota, "max_memory_bytes", 0);
    if (exceeds(used.memory_bytes + memory_bytes, most))
        return error_typed(err, -EAGAIN, "quota_exceeded",
                           "the memory limits of %s's sandboxes may add up to %s, and are at %s; "
                           "stop one first, or ask for less",
                           owner, size_format((uint64_t)most).text,
                           size_format((uint64_t)used.memory_bytes).text);
    return 0;
}

static int check_quota(struct manager *manager, const struct ticket *ticket, const json_t *leaving,
                       struct cloche_error *err)
{
    const json_t *share = ticket->share;
    const char *owner = get_text(share, "owner");
    auto_json json_t *quota = NULL;
    if (!owner || quota_read(manager, owner, &quota, err) < 0)
        return owner ? negative(err->code) : 0;
    return quota_check(quota, load_of_owner(manager->admission, ticket, leaving),
                       get_integer(share, "memory_bytes", 0), err);
}

static int64_t free_memory_bytes(void)
{
    static const char key[] = "MemAvailable:";
    auto_buffer struct buffer text = { 0 };
    const char *line = file_read(AT_FDCWD, "/proc/meminfo", MIB, &text) < 0 || !buffer_text(&text)
                           ? NULL
                           : strstr((char *)text.data, key);
    return line ? strtoll(line + strlen(key), NULL, 10) * 1024 : INT64_MAX;
}

bool machine_is_short(const struct capacity *capacity)
{
    return capacity->min_free_bytes && free_memory_bytes() < capacity->min_free_bytes;
}

/* What there is too little of, or NULL. */
static const char *find_shortage(const struct admission *self, const json_t *share)
{
    const struct capacity *capacity = &self->capacity;
    int64_t memory_bytes = get_integer(share, "memory_bytes", 0);
    if (exceeds(self->load.sandboxes + 1, capacity->sandboxes))
        return "it runs as many sandboxes as it may";
    if (memory_bytes && exceeds(self->load.memory_bytes + memory_bytes, capacity->memory_bytes))
        return "its sandboxes' memory limits add up to as much as they may";
    if (memory_bytes && machine_is_short(capacity))
        return "its machine is short of memory";
    return NULL;
}

/* What no wait would mend. leaving is the id of one that goes first, or "". */
static int check_limits(struct manager *manager, const struct ticket *ticket, const char *leaving,
                        struct cloche_error *err)
{
    struct admission *self = manager->admission;
    if (!ticket->share)
        return error_oom(err);
    if (exceeds(get_integer(ticket->share, "memory_bytes", 0), self->capacity.memory_bytes))
        return error_invalid(err, "memory_bytes",
                             "memory_bytes: this server has room for %s in all",
                             size_format((uint64_t)self->capacity.memory_bytes).text);
    int r = catch_up(manager, err);
    return r < 0 ? r : check_quota(manager, ticket, get_member(self->live, leaving), err);
}

int admission_check_replacement(struct manager *manager, const struct record *record,
                                const struct record *old, struct cloche_error *err)
{
    if (manager->fleet)
        return seat_check_replacement(manager, record, old, err);
    if (!manager->admission)
        return 0;
    auto_json json_t *share = share_of(manager, record);
    pthread_mutex_lock(&manager->admission->mutex);
    int r = check_limits(manager, &(struct ticket){ .share = share }, old->id, err);
    pthread_mutex_unlock(&manager->admission->mutex);
    return r;
}

/* Returns 1 once it is counted, or 0 if it is to wait. First come, first served. */
static int try_entry(struct manager *manager, const struct record *record, struct ticket *ticket,
                     bool may_wait, struct cloche_error *err)
{
    struct admission *self = manager->admission;
    if (check_limits(manager, ticket, "", err) < 0)
        return negative(err->code);
    const char *shortage = find_shortage(self, ticket->share);
    if (!shortage && (TAILQ_EMPTY(&self->queue) || TAILQ_FIRST(&self->queue) == ticket))
        return count(record, manager) < 0 ? error_oom(err) : 1;
    if (!may_wait || (!ticket->queued && self->load.waiting >= self->capacity.queue_length))
        return error_typed(err, -EAGAIN, "capacity_exceeded",
                           "the server is full: %s; try again later",
                           shortage ? shortage : "others have waited longer");
    if (!ticket->queued)
        TAILQ_INSERT_TAIL(&self->queue, ticket, link);
    self->load.waiting += !ticket->queued;
    ticket->queued = true;
    return 0;
}

int admission_enter(const struct call *call, const struct record *record, struct cloche_error *err)
{
    struct manager *manager = call->manager;
    struct admission *self = manager->admission;
    if (manager->fleet && !call->uncounted)
        return seat_take(call, record, err);
    if (!self || call->uncounted)
        return 0;
    AUTO(bell_leave) struct listener listener = { 0 };
    auto_json json_t *share = share_of(manager, record);
    struct ticket ticket = { .share = share };
    int64_t deadline = clock_now_ms() + self->capacity.queue_timeout_ms;
    int r = 0;
    pthread_mutex_lock(&self->mutex);
    while (r == 0 &&
           (r = try_entry(manager, record, &ticket, deadline_left_ms(deadline) > 0, err)) == 0) {
        pthread_mutex_unlock(&self->mutex);
        if (!listener.manager)
            r = bell_listen(manager, &listener, err);
        else if (bell_await(&listener, call->cancel_fd, deadline) == -ECANCELED)
            r = error_set(err, -ECANCELED, "wait for room");
        pthread_mutex_lock(&self->mutex);
    }
    if (ticket.queued)
        TAILQ_REMOVE(&self->queue, &ticket, link);
    self->load.waiting -= ticket.queued;
    pthread_mutex_unlock(&self->mutex);
    if (ticket.queued)
        bell_ring(manager);
    return LESSER(r, 0);
}

void admission_leave(struct manager *manager, const struct record *record)
{
    if (manager->fleet)
        seat_release(manager, record->id);
    if (manager->fleet || !manager->admission)
        return;
    pthread_mutex_lock(&manager->admission->mutex);
    discount(manager->admission, record->id);
    pthread_mutex_unlock(&manager->admission->mutex);
    bell_ring(manager);
}

int manager_load(struct manager *manager, struct load *out, struct cloche_error *err)
{
    if (manager->fleet) {
        auto_json json_t *node = NULL;
        int r = fleet_ask(manager, NODE_GET, json_pack("{s:s}", "node", manager_node(manager)),
                          &node, err);
        *out = (struct load){ get_integer(node, "sandboxes", 0),
                              get_integer(node, "memory_bytes", 0), manager->fleet->waiting };
        return r;
    }
    pthread_mutex_lock(&manager->admission->mutex);
    int r = catch_up(manager, err);
    *out = manager->admission->load;
    pthread_mutex_unlock(&manager->admission->mutex);
    return r;
}

int manager_serve(struct manager *manager, const struct capacity *capacity,
                  struct cloche_error *err)
{
    struct admission *self = malloc(sizeof(*self));
    if (!self)
        return error_oom(err);
    *self = (struct admission){ PTHREAD_MUTEX_INITIALIZER, *capacity, json_object(), json_object(),
                                .cursor = -1 };
    TAILQ_INIT(&self->queue);
    manager->admission = self;
    if (manager->fleet)
        manager->fleet->capacity = *capacity;
    if (store_require_notes(manager, err) < 0 || WITH_STORE(manager, err, keep_events) < 0 ||
        bell_keep_watching(manager, err) < 0 || records_sweep_all(manager, NULL, err) < 0 ||
        (!manager->fleet && leases_restart(manager, err) < 0))
        return negative(err->code);
    return manager_load(manager, &(struct load){ 0 }, err);
}

void admission_free(struct admission *admission)
{
    if (!admission)
        return;
    json_decref(admission->live);
    json_decref(admission->owners);
    free(admission);
}

struct usage {
    const struct manager *manager;
    struct load load;
};

static int add_usage(const struct record *record, void *context)
{
    struct usage *usage = context;
    auto_json json_t *share = share_of(usage->manager, record);
    usage->load.sandboxes++;
    usage->load.memory_bytes += get_integer(share, "memory_bytes", 0);
    return share ? 0 : -ENOMEM;
}

MANAGER_TASK(task_quota_get)
{
    const char *owner = get_text(args, "owner") ? get_text(args, "owner") : call->realm;
    if (call->principal && !principal_is_operator(call->principal) &&
        !realm_equal(owner, call->realm))
        return error_typed(err, -EACCES, "forbidden", "only the operator sees another's quota");
    auto_json json_t *quota = NULL;
    struct usage usage = { call->manager };
    struct query live = { .states = LIVE_STATES, .owner = owner, .unowned = !owner };
    if (quota_read(call->manager, owner, &quota, err) < 0 ||
        records_sweep_all(call->manager, NULL, err) < 0 ||
        records_walk(call->manager, live, add_usage, &usage, err) < 0)
        return negative(err->code);
    if (set_integer(quota, "sandboxes", usage.load.sandboxes) < 0 ||
        set_integer(quota, "memory_bytes", usage.load.memory_bytes) < 0)
        return error_oom(err);
    *out = take_ptr(&quota);
    return 0;
}

MANAGER_TASK(task_quota_set)
{
    int r =
        note_write(call->manager,
                   (struct note){ "quota", get_text(args, "owner"), args, .durable = true }, err);
    return r < 0 ? r : task_quota_get(call, record, args, out, err);
}
