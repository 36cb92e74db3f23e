/* A caller's own providers and callbacks. Trusts their pointers, and none of their data. */
#include <stdatomic.h>

#include "base/text.h"
#include "library/library.h"
#include "model/spec.h"
#include "provider/direct/direct.h"

_Static_assert(sizeof(struct cloche_provider) == 48, "a public layout");

/* These need a disk that the manager can read, or a stream that stays open. */
#define OUT_OF_REACH                                                                   \
    (FEATURE(WATCH) | FEATURE(SNAPSHOTS) | FEATURE(ACCOUNTS) | FEATURE(FILE_DETAILS) | \
     FEATURE(SAMPLES) | FEATURE(SAVED_MEMORY) | FEATURE(VIA) | FEATURE(MOCK) |         \
     FEATURE(OPENSANDBOX))

struct own_provider {
    struct driver driver;
    struct bridge bridge;
    struct pool words;
    struct own_provider *next;
};

static int cross(const struct callback *callback, const char *id, const char *operation,
                 const json_t *args, json_t **out, struct cloche_error *err)
{
    const struct bridge *bridge = CONTAINER_OF(callback, const struct bridge, callback);
    auto_buffer struct buffer text = { 0 };
    if (args)
        json_write(args, &text);
    if (!buffer_text(&text))
        return error_oom(err);
    auto_free char *result = NULL;
    struct cloche_error said = { 0 };
    int r = bridge->call(bridge->context, id, operation, args ? buffer_text(&text) : "{}", &result,
                         &said);
    said.message[sizeof(said.message) - 1] = said.type[sizeof(said.type) - 1] = '\0';
    if (r != 0) {
        r = *said.message ? error_say(err, negative(r), "%s", said.message)
                          : error_set(err, negative(r), "%s", operation);
        return *said.type ? negative(error_retype(err, said.type)) : r;
    }
    auto_json json_t *value = result ? json_read(result, strlen(result)) : NULL;
    if (result && !json_is_object(value))
        return error_say(err, -EBADMSG, "the callback's answer to %s is not a JSON object",
                         operation);
    *out = take_ptr(&value);
    return 0;
}

struct bridge bridge_to(cloche_callback *call, void *context)
{
    return (struct bridge){ { cross }, call, context };
}

static int perform(const struct target *target, const char *operation, const json_t *args,
                   json_t **out, struct cloche_error *err)
{
    const struct own_provider *self =
        CONTAINER_OF(driver_of(target), const struct own_provider, driver);
    return cross(&self->bridge.callback, target->id, operation, args, out, err);
}

static int read_features(const char *const *names, uint64_t *out, struct cloche_error *err)
{
    for (; names && *names; names++) {
        int feature = text_index(feature_names, *names);
        if (feature < 0 || features_hold(OUT_OF_REACH, (enum feature)feature))
            return error_invalid(err, "features",
                                 "features: '%s' is not one that your provider can have", *names);
        *out |= UINT64_C(1) << feature;
    }
    return 0;
}

void own_providers_free(struct own_provider *first)
{
    while (first) {
        auto_free struct own_provider *self = first;
        first = self->next;
        pool_clear(&self->words);
    }
}
DEFINE_AUTO(struct own_provider, own_providers_free)

int cloche_client_add_provider(struct cloche_client *client, const struct cloche_provider *provider,
                               struct cloche_error *err)
{
    ERR_MAY_BE_NULL;
    if (client->base.remote)
        return error_say(err, -EOPNOTSUPP, "a client of a server has only the server's providers");
    auto_args struct args args = { 0 };
    struct cloche_provider given;
    args_take_options(&args, provider, &given, sizeof(given));
    auto_json json_t *name = json_string(given.name);
    uint64_t features = 0;
    if (args_check(&args, err) < 0 || read_features(given.features, &features, err) < 0)
        return negative(err->code);
    if (!name || !given.call || check_name(NULL, name, err) < 0 ||
        (given.summary && !utf8_is_valid(given.summary, strlen(given.summary))))
        return error_invalid(
            err, "provider",
            "a provider needs a call, and a name of letters, digits and any of _.-");
    AUTO(own_providers_free_at) struct own_provider *self = calloc(1, sizeof(*self));
    if (!self)
        return error_oom(err);
    self->bridge = bridge_to(given.call, given.context);
    self->driver =
        (struct driver){ { pool_take(&self->words, strdup(given.name)),
                           pool_take(&self->words, strdup(given.summary ? given.summary : "")),
                           features, .homeless = true, .probe = direct_probe, DIRECT_METHODS },
                         perform };
    int r = self->words.failed
                ? error_oom(err)
                : manager_add_provider(client->base.manager, &self->driver.provider, err);
    if (r < 0)
        return r;
    while (!atomic_compare_exchange_weak(&client->providers, &self->next, self))
        continue;
    take_ptr(&self);
    return 0;
}
