/* Finding a provider, and refusing what it cannot do. */
#include <stdio.h>

#include "base/text.h"
#include "manager/member.h"

static const struct provider *provider_at(const struct manager *manager, size_t index)
{
    const struct provider *const built_in[] = { &native_provider, &vm_provider, &shell_provider,
                                                &opensandbox_provider, mock_provider };
    size_t added = index - ARRAY_SIZE(built_in);
    return index < ARRAY_SIZE(built_in)   ? built_in[index]
           : added < manager->added_count ? manager->added[added]
                                          : NULL;
}

const struct provider *provider_named(const struct manager *manager, const char *name)
{
    const struct provider *provider = NULL;
    for (size_t i = 0; (provider = provider_at(manager, i)); i++)
        if (text_equal(provider->name, name))
            break;
    return provider;
}

int manager_add_provider(struct manager *manager, const struct provider *provider,
                         struct cloche_error *err)
{
    pthread_mutex_lock(&manager->store_mutex);
    int r = provider_named(manager, provider->name)
                ? error_say(err, -EEXIST, "there is a provider called '%s' already", provider->name)
            : manager->added_count == MAX_ADDED_PROVIDERS
                ? error_say(err, -E2BIG, "a client takes up to %d providers", MAX_ADDED_PROVIDERS)
                : 0;
    if (r == 0)
        manager->added[manager->added_count] = provider;
    manager->added_count += r == 0;
    pthread_mutex_unlock(&manager->store_mutex);
    return r;
}

static int check_usable(const struct manager *manager, const struct provider *provider,
                        struct cloche_error *err)
{
    return provider->homeless ? 0 : manager_require_home(manager, provider->name, err);
}

int provider_for(const struct manager *manager, const json_t *spec, const struct provider **out,
                 struct cloche_error *err)
{
    const char *name = get_text(spec, "provider");
    *out = provider_named(manager, name);
    if (*out)
        return check_usable(manager, *out, err);
    auto_buffer struct buffer known = { 0 };
    for (size_t i = 0; provider_at(manager, i); i++)
        buffer_add_format(&known, "%s%s", i ? ", " : "", provider_at(manager, i)->name);
    return error_invalid(err, "provider", "unknown provider '%s'; use one of %s", name,
                         buffer_text(&known) ? buffer_text(&known) : "the others");
}

int provider_of(const struct manager *manager, const struct record *record,
                const struct provider **out, struct cloche_error *err)
{
    const char *name = get_text(record->fields, "provider");
    if (!fleet_is_here(manager, record->fields))
        return negative(record_refuse_elsewhere(record, err));
    *out = provider_named(manager, name);
    return *out ? check_usable(manager, *out, err)
                : error_say(err, -EOPNOTSUPP,
                            "sandbox %s needs the provider '%s'; use the program that made it, or "
                            "upgrade Cloche",
                            record->id, name ? name : "");
}

struct target target_of(const struct call *call, const struct record *record)
{
    const struct provider *provider =
        provider_named(call->manager, get_text(record->fields, "provider"));
    struct target target = {
        .provider = provider && (provider->homeless || call->manager->site.home) ? provider : NULL,
        .site = &call->manager->site,
        .cancel_fd = call->cancel_fd,
        .deadline = call_deadline(call),
    };
    snprintf(target.id, sizeof(target.id), "%s", record->id);
    return target;
}

int provider_require(const struct provider *provider, enum feature feature, const char *field,
                     struct cloche_error *err)
{
    if (features_hold(provider->features, feature))
        return 0;
    error_say(err, -EOPNOTSUPP, "%s%sthe %s provider cannot give %s; %s", field ? field : "",
              field ? ": " : "", provider->name, feature_phrase(feature),
              field ? "leave it out, or see 'cloche providers' for one that can"
                    : "'cloche providers' shows which can");
    return negative(error_blame(err, field ? field : ""));
}

int provider_admit(const struct provider *provider, const json_t *args, struct cloche_error *err)
{
    struct lack lack = features_lacking(args, provider->features);
    return lack.field ? provider_require(provider, lack.feature, lack.field, err) : 0;
}

int provider_admit_spec(const struct provider *provider, const json_t *spec,
                        struct cloche_error *err)
{
    struct provider narrowed = *provider;
    if (provider->features_for)
        narrowed.features = provider->features_for(provider, spec);
    int r = provider_admit(&narrowed, spec, err);
    return r == 0 && provider->check ? provider->check(provider, spec, err) : r;
}

MANAGER_TASK(task_provider_list)
{
    auto_json json_t *items = json_array();
    const struct provider *provider = NULL;
    int r = 0;
    for (size_t i = 0; (provider = provider_at(call->manager, i)); i++) {
        json_t *features = json_object();
        for (enum feature each = 0; each < FEATURE_COUNT; each++)
            r |= set_member(features, feature_names[each],
                            json_boolean(features_hold(provider->features, each)));
        r |= add_item(items, json_pack("{s:s,s:s,s:o}", "name", provider->name, "summary",
                                       provider->summary, "features", features));
    }
    *out = r < 0 ? NULL : json_pack("{s:O}", "items", items);
    return *out ? 0 : error_oom(err);
}
