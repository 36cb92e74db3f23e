/* Using a sandbox, which may have to be waited for or woken first. */
#include "base/fd.h"
#include "base/text.h"
#include "manager/internal.h"

enum { READY, NOT_YET };

static int prepare(const struct call *call, const struct provider *provider, struct record *record,
                   enum need need, struct cloche_error *err)
{
    enum state state = record->state;
    if (state == STATE_CREATING || state == STATE_RESUMING)
        return NOT_YET;
    if (state >= STATE_REMOVING)
        return record_refuse(record, err);
    if (need == NEED_NOTHING || state == STATE_RUNNING || state == STATE_DRAINING ||
        (need == NEED_LIVE && state_is_live(state)) ||
        (need == NEED_LAYERS && state == STATE_PAUSED))
        return READY;
    if (need >= NEED_DISK && get_flag(get_member(record->fields, "spec"), "auto_resume"))
        return manager_start(call, record, &(struct order){ .detached = true }, err);
    if ((need == NEED_DISK || need == NEED_LAYERS) && state != STATE_PAUSED &&
        features_hold(provider->features, FEATURE_STOPPED_FILES))
        return state == STATE_STOPPING ? NOT_YET : record_open_dormant(call, record, err);
    return record_refuse(record, err);
}

/* A loan has no verb. */
static int admit(const struct provider *provider, const char *verb, const json_t *args,
                 struct cloche_error *err)
{
    static const struct {
        const char *start;
        enum feature feature;
    } needs[] = { { "port", FEATURE_PORTS },
                  { "file.watch", FEATURE_WATCH },
                  { "samples", FEATURE_SAMPLES },
                  { "mock.", FEATURE_MOCK } };
    int r = verb ? 0 : provider_require(provider, FEATURE_SNAPSHOTS, NULL, err);
    for (size_t i = 0; verb && i < ARRAY_SIZE(needs); i++)
        if (text_after(verb, needs[i].start))
            r = provider_require(provider, needs[i].feature, NULL, err);
    return r < 0 ? r : provider_admit(provider, args, err);
}

/* One of these is set. */
struct wanted {
    json_t **reply;
    struct stream **stream;
    struct loan *loan;
    struct tunnel *tunnel;
};

static int use(const struct call *call, struct record *record, enum need need, const char *verb,
               const json_t *args, struct wanted out, struct cloche_error *err)
{
    const struct provider *provider = NULL;
    struct target target = target_of(call, record);
    struct backoff backoff = patience(call);
    int r = provider_of(call->manager, record, &provider, err);
    if (r == 0)
        r = admit(provider, verb, args, err);
    if (r == 0 && out.tunnel && !provider->dial)
        return error_typed(err, -ECONNREFUSED, "unreachable", "nothing listens in a %s sandbox",
                           provider->name);
    while (r >= 0 && (r = prepare(call, provider, record, need, err)) >= 0) {
        if (r == READY)
            r = out.loan     ? provider->borrow(&target, args, out.loan, err)
                : out.tunnel ? provider->dial(&target, args, out.tunnel, err)
                : out.stream ? provider->open(&target, verb, args, out.stream, err)
                             : provider->call(&target, verb, args, out.reply, err);
        /* The record was behind. Once it has caught up, it says what to do, or why not. */
        if (r != NOT_YET && r != -ESRCH)
            break;
        if (r == -ESRCH && record->state == STATE_DRAINING)
            return record_refuse(record, err);
        r = record_wait_a_little(call, record, &backoff, err);
    }
    return r;
}

int manager_call(const struct call *call, struct record *record, enum need need, const char *verb,
                 const json_t *args, json_t **out, struct cloche_error *err)
{
    return use(call, record, need, verb, args, (struct wanted){ .reply = out }, err);
}

int manager_open_stream(const struct call *call, struct record *record, enum need need,
                        const char *verb, const json_t *args, struct stream **out,
                        struct cloche_error *err)
{
    return use(call, record, need, verb, args, (struct wanted){ .stream = out }, err);
}

int manager_borrow(const struct call *call, struct record *record, const json_t *args,
                   struct loan *out, struct cloche_error *err)
{
    return use(call, record, NEED_LAYERS, NULL, args, (struct wanted){ .loan = out }, err);
}

int manager_open_folder(const struct call *call, const struct record *record,
                        struct cloche_error *err)
{
    const struct provider *provider = NULL;
    if (provider_of(call->manager, record, &provider, err) < 0)
        return negative(err->code);
    if (provider != &native_provider && provider != &vm_provider && provider != &shell_provider &&
        provider != &opensandbox_provider)
        return error_say(err, -EOPNOTSUPP,
                         "the %s provider cannot do that; native, vm, shell and opensandbox can",
                         provider->name);
    if (record->state >= STATE_REMOVING)
        return record_refuse(record, err);
    int fd = dir_open(target_of(call, record).site->sandboxes_fd, record->id);
    return fd == -ENOENT ? record_refuse(record, err)
           : fd < 0      ? error_set(err, fd, "open the sandbox's folder")
                         : fd;
}

int manager_dial(const struct call *call, struct record *record, uint16_t port, struct tunnel *out,
                 struct cloche_error *err)
{
    auto_json json_t *args = json_pack("{s:i}", "port", port);
    int r = use(call, record, NEED_AWAKE, "port", args, (struct wanted){ .tunnel = out }, err);
    const json_t *ports =
        get_member(get_member(get_member(record->fields, "spec"), "ingress"), "https_ports");
    for (size_t i = 0; r == 0 && i < json_array_size(ports); i++)
        out->https |= json_integer_value(json_array_get(ports, i)) == port;
    return r;
}
